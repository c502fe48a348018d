import { ApiCode, BrokerError, failedWith, type StreamState, unless } from '../broker/broker.js';
import type { Assembly } from '../create-engine.js';
import { mapBounded } from '../util/map-bounded.js';
import { ParkedCounter } from './parked-counts.js';

/** How many dead letters `listDeadLetters` would return, or report as corrupt. */
export interface LetterCounts {
  readonly total: number;
  readonly byConsumer: ReadonlyMap<string, number>;
  readonly problems: readonly string[];
}

const ESTIMATE =
  'So much is parked or waiting that the number of dead letters is an estimate. `dlq groups` counts them exactly.';

type Counts = Omit<LetterCounts, 'problems'>;

/** Lets the server count the dead letters by their subjects, and asks again only when their stream has changed. */
export class LetterCounter {
  private readonly parked: ParkedCounter;
  private last: { mark: string; counts: Counts } | undefined;
  private hasWarned = false;

  constructor(private readonly assembly: Assembly) {
    this.parked = new ParkedCounter(assembly);
  }

  async count(consumers: readonly string[]): Promise<LetterCounts> {
    const { state, problems } = await this.assembly.deadLetters.queue.store.status();
    const ordinary = state && (await unless([ApiCode.streamNotFound], this.countOrdinary(state, consumers)));
    const byConsumer = new Map(ordinary?.byConsumer);
    let total = ordinary?.total ?? 0;
    try {
      const parked = await this.parked.count();
      if (parked.isEstimate && [...parked.byConsumer.values()].some((count) => count > 0)) problems.push(ESTIMATE);
      for (const [consumer, count] of parked.byConsumer) {
        byConsumer.set(consumer, (byConsumer.get(consumer) ?? 0) + count);
        total += count;
      }
    } catch (error) {
      if (!(error instanceof BrokerError)) throw error;
      const problem = `The number of dead letters leaves out those of parked keys, as ${error.message}.`;
      // A missing permission is only logged, because a problem would fail a check that an older release passes.
      if (!failedWith(error, 'denied')) problems.push(problem);
      else if (!this.hasWarned) this.assembly.context.notifier.log('warn', problem);
      this.hasWarned ||= failedWith(error, 'denied');
    }
    return { total, byConsumer, problems };
  }

  private async countOrdinary(state: StreamState, consumers: readonly string[]): Promise<Counts> {
    const { created, lastSequence, messages, config } = state;
    const mark = [created, lastSequence, messages, ...consumers].join(' ');
    if (this.last?.mark === mark) return this.last.counts;
    const { broker } = this.assembly.context;
    const { box } = this.assembly.deadLetters.queue.store;
    const countOf = async (filter: string): Promise<number> =>
      messages > 0 ? broker.countSubjects(config.name, filter) : 0;
    const [parts, ...counts] = await mapBounded(
      [box.partFilter, ...consumers.map((name) => box.subject(`${name}.*`))],
      countOf,
      8,
    );
    const byConsumer = new Map(consumers.map((consumer, index) => [consumer, counts[index]!]));
    // The sum lacks corrupt dead letters that share a subject, but includes those that arrived between the requests.
    const sum = counts.reduce((a, b) => a + b, 0);
    this.last = { mark, counts: { total: Math.max(sum, messages - parts!), byConsumer } };
    return this.last.counts;
  }
}
