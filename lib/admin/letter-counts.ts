import { BrokerError, type StreamState } from '../broker/broker.js';
import type { Assembly } from '../create-engine.js';
import { mapBounded } from '../util/map-bounded.js';
import { NO_PARKED_KEYS, ParkedCounter } from './parked-counts.js';

/** How many dead letters `listDeadLetters` would return, or report as corrupt. */
export interface LetterCounts {
  readonly total: number;
  readonly byConsumer: ReadonlyMap<string, number>;
  /** True if there were too many to count quickly, or the server did not count some. */
  readonly isEstimate: boolean;
  readonly problems: readonly string[];
}

type Counts = Omit<LetterCounts, 'isEstimate' | 'problems'>;

/** Lets the server count the dead letters by their subjects, and asks again only when their stream has changed. */
export class LetterCounter {
  private readonly parked: ParkedCounter;
  private last: { mark: string; counts: Counts } | undefined;
  private lastWarning: string | undefined;

  constructor(private readonly assembly: Assembly) {
    this.parked = new ParkedCounter(assembly);
  }

  /** @param hasOrdered Only a service with an ordered handler has parked keys, and the permissions for their streams. */
  async count(consumers: readonly string[], hasOrdered: boolean): Promise<LetterCounts> {
    const { state, problems } = await this.assembly.deadLetters.queue.store.status();
    const [ordinary, parked] = await Promise.all([
      state && this.orWarn(this.countOrdinary(state, consumers)),
      hasOrdered ? this.orWarn(this.parked.count()) : NO_PARKED_KEYS,
    ]);
    const byConsumer = new Map(ordinary?.byConsumer);
    let total = ordinary?.total ?? state?.messages ?? 0;
    for (const [consumer, count] of parked?.byConsumer ?? []) {
      byConsumer.set(consumer, (byConsumer.get(consumer) ?? 0) + count);
      total += count;
    }
    const isEstimate = (state !== undefined && !ordinary) || !parked || parked.isEstimate;
    return { total, byConsumer, isEstimate, problems };
  }

  /** A failed count stops no message, so it must not fail the status or be one of its problems. */
  private async orWarn<T>(counting: Promise<T>): Promise<T | undefined> {
    try {
      return await counting;
    } catch (error) {
      if (!(error instanceof BrokerError)) throw error;
      const warning = `The number of dead letters is an estimate, as ${error.message}.`;
      if (warning !== this.lastWarning) this.assembly.context.notifier.log('warn', warning);
      this.lastWarning = warning;
      return undefined;
    }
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
