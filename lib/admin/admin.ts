import { CorruptRecord } from '../broker/corrupt-record.js';
import { JetStreamAdminError } from '../core/errors.js';
import type { Assembly } from '../create-engine.js';
import { pauseSource, type SourceSelector } from '../features/sourcing/pause.js';
import * as check from '../util/check.js';
import { needServer, pauseConsumer } from './consumers.js';
import type { DeadLetter } from '../features/dead-letters/dead-letter.js';
import { type Found, type FoundCorrupt, Letters } from './letters.js';
import { Redriver } from './redriver.js';
import { reset, type ResetOptions, type ResetResult } from './reset.js';
import {
  checkDate,
  checkLetterId,
  checkQuery,
  type DeadLetterQuery,
  type DeadLetterSelection,
  selectionProblems,
} from './selection.js';
import { type ServiceStatus, type StatusOptions, StatusReader } from './status.js';

const checkStatus = check.object({ stallAfter: check.duration(1) });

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
 * Looks after the service's messages. Inject it anywhere; it needs no transport attached.
 *
 * @example
 * for (const letter of await admin.listDeadLetters({ limit: 20 })) console.log(letter.subject, letter.error.message);
 */
export class JetStreamAdmin {
  private readonly letters: Letters;
  private readonly statusReader: StatusReader;

  /** @internal */
  constructor(private readonly assembly: Assembly) {
    this.letters = new Letters(assembly);
    this.statusReader = new StatusReader(assembly);
  }

  /** What waits and what is stuck: consumers, sources, dead letters, and the SQL backlogs. */
  async status(options: StatusOptions = {}): Promise<ServiceStatus> {
    refuse('status', checkStatus(options, ''));
    await this.assembly.engine.ready();
    return this.statusReader.read(options);
  }

  /** The service's dead letters, oldest first, and after them the letters of parked keys. A corrupt one goes to `onError`. */
  async listDeadLetters(query: DeadLetterQuery = {}): Promise<DeadLetter[]> {
    refuse('listDeadLetters', checkQuery(query, ''));
    await this.assembly.engine.ready();
    const list: DeadLetter[] = [];
    for await (const found of this.letters.find(query)) {
      const letter = await this.letters.openIfStill(found);
      if (letter && list.push(letter) === (query.limit ?? 1000)) break;
    }
    return list;
  }

  /**
   * The letter with that id, unless it has been redriven or discarded.
   *
   * @throws JetStreamAdminError if the letter is corrupt.
   */
  async getDeadLetter(id: string): Promise<DeadLetter | undefined> {
    refuse('getDeadLetter', checkLetterId(id, 'id'));
    await this.assembly.engine.ready();
    const found = await this.letters.byId(id);
    const letter = found && (await this.letters.open(found));
    if (letter instanceof CorruptRecord) throw new JetStreamAdminError('corrupt', letter.message);
    return letter;
  }

  /**
   * Has letters run again, with fresh attempts, in the handler that failed and in no other. A parked key is freed whole,
   * whichever of its letters is selected. It is safe to repeat, and for two operators at once.
   *
   * @returns How many were sent on their way by this call, and those of `ids` that were not there.
   */
  async redrive(selection: DeadLetterSelection): Promise<{ redriven: number; missing: string[] }> {
    refuse('redrive', selectionProblems(selection));
    const redriver = new Redriver(this.assembly, this.letters, selection.dryRun ?? false);
    const { count, missing } = await this.forEach(selection, async (found) => {
      if (!('corrupt' in found)) return redriver.redrive(found);
      this.letters.report(found.corrupt);
      return 0;
    });
    return { redriven: count, missing };
  }

  /**
   * Deletes the letters in `ids`, or with `all: true` all that meet the filters. A parked key with none left is freed.
   *
   * @returns How many were deleted, and those of `ids` that were not there.
   */
  async discard(selection: DeadLetterSelection & { all?: boolean }): Promise<{ discarded: number; missing: string[] }> {
    refuse('discard', selectionProblems(selection, { all: check.boolean }));
    if (!selection.ids === !selection.all) refuse('discard', ['Give either `ids` or `all: true`.']);
    const { count, missing } = await this.forEach(selection, async (found) => {
      if (!selection.dryRun) await this.letters.discard(found);
      return 1;
    });
    return { discarded: count, missing };
  }

  /**
   * Moves a consumer, while its workers run. `idempotency` and the inbox still skip finished messages, unless
   * `reprocess` is set. It needs nats-server 2.14, and is refused for an `ordered` handler.
   */
  async reset(consumer: string, options: ResetOptions = {}): Promise<ResetResult> {
    refuse('reset', [...check.natsName(consumer, 'consumer'), ...checkReset(options, '')]);
    if (options.sequence !== undefined && options.time) refuse('reset', ['Give either `sequence` or `time`.']);
    await this.assembly.engine.ready();
    return reset(this.assembly, consumer, options);
  }

  /**
   * Stops a consumer's deliveries to all workers, or the copying into a stream, through restarts too, until `resume`.
   * It needs nats-server 2.11.
   */
  pause(target: string | SourceSelector): Promise<void> {
    return this.setPaused('pause', target);
  }

  /** Undoes `pause`. For a source, it also makes a lost sourcing consumer again. */
  resume(target: string | SourceSelector): Promise<void> {
    return this.setPaused('resume', target);
  }

  private async setPaused(method: 'pause' | 'resume', target: string | SourceSelector): Promise<void> {
    refuse(method, typeof target === 'object' ? checkSource(target, '') : check.natsName(target, 'consumer'));
    await this.assembly.engine.ready();
    const { assembly } = this;
    const paused = method === 'pause';
    needServer(assembly.context, '2.11', method);
    await (typeof target === 'object'
      ? pauseSource(assembly.sourcing.context, target, paused)
      : pauseConsumer(assembly, target, paused));
  }

  private async forEach(
    { ids, dryRun, onProgress, ...filter }: DeadLetterSelection,
    act: (found: Found | FoundCorrupt) => Promise<number>,
  ): Promise<{ count: number; missing: string[] }> {
    await this.assembly.engine.ready();
    const record = filter.consumer ? await this.assembly.directory.recordOf(filter.consumer) : undefined;
    // All are looked up first, as freeing a key takes its other letters off the list.
    const named = new Map<string, Found | FoundCorrupt | undefined>();
    for (const id of ids ?? []) named.set(id, await this.letters.byId(id, filter.consumer));
    let count = 0;
    for await (const found of ids ? named.values() : this.letters.findPresent(filter)) {
      if (!found) continue;
      count += await act(found);
      onProgress?.(count);
    }
    if (record && !ids && !dryRun) await this.assembly.ordering.parkedKeys.freeEmptyKeys(record, filter.key);
    return { count, missing: [...named.keys()].filter((id) => !named.get(id)) };
  }
}

function refuse(method: string, problems: string[]): void {
  if (problems.length > 0) throw new TypeError(`${method}: ${problems.join(' ')}`);
}
