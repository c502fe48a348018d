import { CorruptRecord } from '../broker/corrupt-record.js';
import { JetStreamAdminError } from '../core/errors.js';
import type { Assembly } from '../create-engine.js';
import { pauseSource, type SourceSelector } from '../features/sourcing/pause.js';
import * as check from '../util/check.js';
import { needServer, PAUSE_SINCE, pauseConsumer } from './consumers.js';
import type { DeadLetter } from '../features/dead-letters/dead-letter.js';
import { applyToSelection } from './change.js';
import { Discarder } from './discarder.js';
import { isPassed } from './found.js';
import { Grouper } from './groups/grouper.js';
import type { DeadLetterGroupQuery, DeadLetterGroups } from './groups/types.js';
import { browse } from './letter-index/browse.js';
import { KeptWhileUsed } from './letter-index/kept-while-used.js';
import { LetterIndex } from './letter-index/letter-index.js';
import { Letters } from './letters.js';
import { Peers } from './peers.js';
import { Redriver } from './redriver.js';
import { reset, type ResetOptions, type ResetResult } from './reset.js';
import { listRetries, retryQueryProblems } from './retries/list.js';
import { retryNow } from './retries/retry-now.js';
import type { RetryPage, RetryQuery } from './retries/types.js';
import {
  checkDate,
  checkGroupQuery,
  checkLetterId,
  checkQuery,
  type DeadLetterQuery,
  type DeadLetterSelection,
  selectionProblems,
} from './selection.js';
import { listServices, type ServiceSummary } from './services.js';
import { type ServiceStatus, type StatusOptions, StatusReader } from './status.js';
import { checkTimerQuery, listTimers, type TimerPage, type TimerQuery } from './timers.js';
import { trace, traceProblems } from './trace/trace.js';
import type { TracePage, TraceQuery } from './trace/types.js';

const checkStatus = check.object({ stallAfter: check.duration(1), preferSqlReport: check.boolean });

const checkReset = check.object({
  sequence: check.wholeNumber(1),
  time: checkDate,
  reprocess: check.boolean,
  force: check.boolean,
  dryRun: check.boolean,
});

const checkSource = check.object({ stream: check.natsName, origin: check.natsName, domain: check.natsName }, [
  'stream',
]);

/**
 * Reads the service's status, manages its dead-letter queue, and resets, pauses and resumes its consumers. You can
 * inject it anywhere: it works without an attached transport.
 *
 * @example
 * for (const letter of await admin.listDeadLetters({ limit: 20 })) console.log(letter.subject, letter.error.message);
 */
export class JetStreamAdmin {
  private readonly letters: Letters;
  private readonly index: KeptWhileUsed<LetterIndex>;
  private readonly grouper: KeptWhileUsed<Grouper>;
  private readonly peers: Peers;
  private readonly statusReader: StatusReader;

  /** @internal */
  constructor(private readonly assembly: Assembly) {
    this.letters = new Letters(assembly);
    this.index = new KeptWhileUsed(() => new LetterIndex(assembly));
    this.grouper = new KeptWhileUsed(() => new Grouper(assembly.context.clock, this.letters));
    this.peers = new Peers(assembly);
    this.statusReader = new StatusReader(assembly);
  }

  /** Returns the services of the NATS account, by name. */
  async services(): Promise<ServiceSummary[]> {
    await this.assembly.engine.ready();
    return listServices(this.assembly.context.broker, this.peers);
  }

  /**
   * Finds the messages on a subject, which may have wildcards, and says what each handler of each service has done with
   * them. It returns one page, so go on until `next` is `null`.
   *
   * @example
   * const { messages } = await admin.trace('orders.42.>');
   */
  async trace(subject: string, query: TraceQuery = {}): Promise<TracePage> {
    throwIfInvalid('trace', traceProblems(subject, query));
    await this.assembly.engine.ready();
    return trace(this.assembly, this.peers, subject, query);
  }

  /** Returns one page of the service's messages that have failed and wait for their next attempt. */
  async listRetries(query: RetryQuery = {}): Promise<RetryPage> {
    throwIfInvalid('listRetries', retryQueryProblems(query));
    await this.assembly.engine.ready();
    return listRetries(this.assembly, query);
  }

  /**
   * Ends the backoff of the message with this stream sequence, so that its next attempt starts now. The attempt counts as
   * usual.
   *
   * @returns False if the message is not waiting for a retry.
   * @throws JetStreamAdminError for a broadcast, or if it needs a worker and none answers.
   */
  async retryNow(consumer: string, sequence: number): Promise<boolean> {
    throwIfInvalid('retryNow', [
      ...check.natsName(consumer, 'consumer'),
      ...check.wholeNumber(1)(sequence, 'sequence'),
    ]);
    await this.assembly.engine.ready();
    return retryNow(this.assembly, consumer, sequence);
  }

  /** Returns the backlog and the problems of the service: its consumers, sources, dead letters and SQL tables. */
  async status(options: StatusOptions = {}): Promise<ServiceStatus> {
    throwIfInvalid('status', checkStatus(options, ''));
    await this.assembly.engine.ready();
    return this.statusReader.read(options);
  }

  /**
   * Returns the service's dead letters, oldest first, followed by those of parked keys. A corrupt dead letter is left
   * out, and reported to `onError`. Each dead letter has its payload, so lower `limit` if your messages are large.
   */
  async listDeadLetters(query: DeadLetterQuery = {}): Promise<DeadLetter[]> {
    const letters: DeadLetter[] = [];
    for await (const letter of this.eachDeadLetter(query)) letters.push(letter);
    return letters;
  }

  /**
   * Like `listDeadLetters`, for a caller that does not keep the payloads.
   *
   * @internal
   */
  async *eachDeadLetter(query: DeadLetterQuery): AsyncGenerator<DeadLetter> {
    throwIfInvalid('listDeadLetters', checkQuery(query, ''));
    await this.assembly.engine.ready();
    yield* this.letters.page(query);
  }

  /**
   * Like `listDeadLetters`, for a page that must appear quickly. It holds no payloads, and returns after about
   * `timeLimit` milliseconds, so even an empty page can have a `next`.
   *
   * @internal
   */
  async browseDeadLetters(
    query: DeadLetterQuery,
    timeLimit: number,
  ): Promise<{ letters: (Omit<DeadLetter, 'data'> & { size: number })[]; next: string | null }> {
    throwIfInvalid('listDeadLetters', checkQuery(query, ''));
    await this.assembly.engine.ready();
    return browse(this.assembly.context, this.letters, this.index.get(), query, timeLimit);
  }

  /**
   * Groups the dead letters by handler, reason and error. To list, redrive or discard a group, pass its `id` as `group`.
   * The first call reads every dead letter. Calls in the next five minutes read only what has changed.
   *
   * @example
   * const [largest] = (await admin.groupDeadLetters()).groups;
   * if (largest) await admin.redrive({ group: largest.id });
   */
  async groupDeadLetters(query: DeadLetterGroupQuery = {}): Promise<DeadLetterGroups> {
    throwIfInvalid('groupDeadLetters', checkGroupQuery(query, ''));
    await this.assembly.engine.ready();
    return this.grouper.get().group(this.index.get(), query);
  }

  /**
   * Returns the dead letter with this id, or `undefined` if it was redriven or discarded.
   *
   * @throws JetStreamAdminError if the dead letter is corrupt.
   */
  async getDeadLetter(id: string): Promise<DeadLetter | undefined> {
    throwIfInvalid('getDeadLetter', checkLetterId(id, 'id'));
    await this.assembly.engine.ready();
    const found = await this.letters.byId(id);
    const letter = found && !isPassed(found) ? await this.letters.open(found) : undefined;
    if (letter instanceof CorruptRecord) throw new JetStreamAdminError('corrupt', letter.message);
    return letter;
  }

  /**
   * Runs dead letters again, with fresh attempts, and only in the handler that failed. Selecting any dead letter of a
   * parked key frees the whole key. It is safe to repeat the call, and for two operators to make it at the same time.
   *
   * @returns The number of dead letters that this call redrove, and the `ids` or the `group` that it did not find.
   */
  async redrive(selection: DeadLetterSelection): Promise<{ redriven: number; missing: string[] }> {
    throwIfInvalid('redrive', selectionProblems(selection));
    const { count, missing } = await this.changeDeadLetters('redrive', selection);
    return { redriven: count, missing };
  }

  /**
   * Permanently deletes the dead letters in `ids`, or with `all: true` all that match the filters. A parked key is
   * freed when it has no dead letters left.
   *
   * @returns The number of deleted dead letters, and the `ids` or the `group` that it did not find.
   */
  async discard(selection: DeadLetterSelection & { all?: boolean }): Promise<{ discarded: number; missing: string[] }> {
    throwIfInvalid('discard', selectionProblems(selection, { all: check.boolean }));
    if (!selection.ids === !selection.all) throwIfInvalid('discard', ['Give either `ids` or `all: true`.']);
    const { count, missing } = await this.changeDeadLetters('discard', selection);
    return { discarded: count, missing };
  }

  /**
   * Like `redrive` and `discard`, but a selection may leave out `consumer`, and an empty one selects every dead letter.
   *
   * @internal
   */
  async changeDeadLetters(
    verb: 'redrive' | 'discard',
    selection: DeadLetterSelection,
    signal?: AbortSignal,
  ): Promise<{ count: number; missing: string[] }> {
    throwIfInvalid(verb, selectionProblems(selection, { all: check.boolean }, true));
    await this.assembly.engine.ready();
    const action = verb === 'redrive' ? Redriver : Discarder;
    return applyToSelection(this.assembly, this.letters, this.index.peek(), selection, action, signal);
  }

  /**
   * Returns one page of the waiting timers and delayed messages, without their payloads. A call reads at most 10,000 of
   * them, so go on until `next` is `null`. With an exact `subject` and a `timer`, it reads only that one.
   *
   * @example
   * const { timers, next } = await admin.listTimers({ subject: 'carts.*.abandoned', timer: 'reminder' });
   */
  async listTimers(query: TimerQuery = {}): Promise<TimerPage> {
    throwIfInvalid('listTimers', checkTimerQuery(query, ''));
    await this.assembly.engine.ready();
    return listTimers(this.assembly, query);
  }

  /**
   * Moves a consumer to another position, usually to replay messages. Its workers can keep running. `idempotency` and
   * the inbox still skip finished messages, unless `reprocess` is set. It needs nats-server 2.14, and is refused for a
   * broadcast, and for an `ordered` or `group` handler with a copy.
   */
  async reset(consumer: string, options: ResetOptions = {}): Promise<ResetResult> {
    throwIfInvalid('reset', [...check.natsName(consumer, 'consumer'), ...checkReset(options, '')]);
    if (options.sequence !== undefined && options.time) throwIfInvalid('reset', ['Give either `sequence` or `time`.']);
    await this.assembly.engine.ready();
    return reset(this.assembly, consumer, options);
  }

  /**
   * Stops a consumer's deliveries to all workers, or the sourcing into a stream, until `resume`. The pause survives
   * restarts. It needs nats-server 2.11.
   */
  pause(target: string | SourceSelector): Promise<void> {
    return this.setPaused('pause', target);
  }

  /** Undoes `pause`. For a source, it also recreates a lost sourcing consumer. */
  resume(target: string | SourceSelector): Promise<void> {
    return this.setPaused('resume', target);
  }

  private async setPaused(method: 'pause' | 'resume', target: string | SourceSelector): Promise<void> {
    throwIfInvalid(method, typeof target === 'object' ? checkSource(target, '') : check.natsName(target, 'consumer'));
    await this.assembly.engine.ready();
    const { assembly } = this;
    const paused = method === 'pause';
    if (typeof target !== 'object') return pauseConsumer(assembly, target, paused);
    await needServer(assembly.context, target.stream, PAUSE_SINCE, method);
    await pauseSource(assembly.sourcing.context, target, paused);
  }
}

function throwIfInvalid(method: string, problems: string[]): void {
  if (problems.length > 0) throw new TypeError(`${method}: ${problems.join(' ')}`);
}
