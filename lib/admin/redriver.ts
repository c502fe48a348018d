import { type ConsumerState, failedWith } from '../broker/broker.js';
import { chosenFields, followedFields } from '../core/needs/own-stream-needs.js';
import { raiseReplicasOrWarn } from '../core/storage/replicas.js';
import { applyConsumer } from '../core/topology/consumers.js';
import { redriveNudgeSubject } from '../core/topology/names.js';
import type { DeadLetter } from '../features/dead-letters/dead-letter.js';
import type { Head } from '../features/dead-letters/letter-format.js';
import { mapBounded } from '../util/map-bounded.js';
import { retryPaced, TRY_AGAIN } from '../util/retry.js';
import type { Action, Change } from './change.js';
import { type Found, type FoundOrdinary, messageOf } from './found.js';
import { KeyRedriver } from './key-redriver.js';
import type { IndexView } from './letter-index/index-view.js';
import type { LetterRow } from './letter-index/rows.js';
import type { DeadLetterFilter } from './selection.js';

/** How many messages a redrive remembers at least, and half of the most. One takes about 100 bytes. */
const REMEMBERED_MESSAGES = 250_000;
/** Shorter than a request's timeout, so that a redrive during an outage fails after one try. */
const RETRY_TIME = 4000;
/** Longer than one timeout, because a cluster may not answer for a stream that another operator is just creating. */
const PROVISION_RETRY_TIME = 9000;

/**
 * Carries out one call of `redrive`. Each step is safe to repeat, and safe if another operator runs it at the same
 * time.
 */
export class Redriver implements Action {
  static readonly takesWholeKeys = true;
  private readonly keys: KeyRedriver;
  private readonly readyConsumers = new Set<string>();
  /**
   * For each message, the generation up to which its dead letters have been handled. A replay can give a message a
   * second dead letter, in another generation, but the message must run only once.
   */
  private handledGenerations = new Map<string, number>();
  private olderGenerations = new Map<string, number>();
  /** The removal of the dead letters that were copied last. It runs beside the next copies, and never rejects. */
  private removing: Promise<unknown> = Promise.resolve();

  constructor(private readonly change: Change) {
    this.keys = new KeyRedriver(change);
  }

  static async countRows({ assembly, tally }: Change, rows: readonly LetterRow[], view: IndexView): Promise<void> {
    const consumers = new Set<string>();
    const messages = new Set<string>();
    const keys = new Set<string>();
    for (const { consumer, subject, keyName, message } of rows) {
      if (keyName !== undefined) keys.add(keyName);
      if (message === undefined || subject === undefined) continue;
      consumers.add(consumer);
      if (messages.has(message)) tally.noteDifference('repeated', 1);
      messages.add(message);
    }
    let count = messages.size;
    for (const length of view.backlogLengths(keys)) {
      tally.noteDifference('whole-key', length);
      count += length;
    }
    for (const consumer of consumers) await assembly.directory.findOperable(consumer);
    tally.add(count);
  }

  async apply(batch: readonly Found[]): Promise<void> {
    const ordinary: FoundOrdinary[] = [];
    for (const found of batch) {
      if ('corrupt' in found) this.change.letters.report(found.corrupt);
      else if (!found.blockedKey) ordinary.push(found);
    }
    for (const group of this.groupsOf(ordinary)) await this.redrive(group);
    await this.keys.freeKeysOf(batch);
  }

  applyToParked(parked: AsyncIterable<Found>, filter: DeadLetterFilter): Promise<void> {
    return this.keys.freeMatching(parked, filter);
  }

  async finish(): Promise<void> {
    await this.removing;
    await this.keys.freeRemaining();
  }

  /** Splits the dead letters into groups whose copies can be written at once, and still be stored in order. */
  private *groupsOf(letters: readonly FoundOrdinary[]): Generator<FoundOrdinary[]> {
    let group = new Map<string, FoundOrdinary>();
    let isClosed = false;
    for (const found of letters) {
      const { head } = found.letter;
      const message = messageOf(head);
      // A message's second dead letter needs the result of its first. A new consumer may be refused.
      if (group.size > 0 && (isClosed || group.has(message) || !this.readyConsumers.has(head.consumer))) {
        yield [...group.values()];
        group = new Map();
      }
      group.set(message, found);
      // A dead letter in parts takes several writes, so a later one would overtake it.
      isClosed = head.parts !== undefined;
    }
    if (group.size > 0) yield [...group.values()];
  }

  private async redrive(group: readonly FoundOrdinary[]): Promise<void> {
    const { assembly, letters, tally, dryRun } = this.change;
    await this.prepare(group[0]!.letter.head.consumer);
    // A dry run opens the dead letters too, because a corrupt one cannot be redriven.
    const originals = await mapBounded(group, (found) => letters.openOrReport(found));
    if (dryRun)
      return group.forEach(({ letter }, at) => originals[at] && this.count(this.claim(letter.head, Infinity)));
    const copied: FoundOrdinary[] = [];
    try {
      await mapBounded(group, async (found, index) => {
        const original = originals[index];
        if (!original) return;
        this.count(await this.copy(found, original));
        copied.push(found);
      });
    } finally {
      // A dead letter is removed only once its copy is confirmed. If this process ends between the two, the worker that
      // receives the copy removes the dead letter.
      const { box } = assembly.deadLetters.queue.store;
      await this.removing;
      this.removing = mapBounded(copied, ({ letter }) => box.remove(letter)).catch((error) => tally.stop(error));
    }
  }

  private count(isNew: boolean): void {
    const { tally } = this.change;
    if (!isNew) tally.noteDifference('repeated', 1);
    tally.add(Number(isNew));
  }

  /** Returns true if the copy is new. */
  private async copy({ letter: { head } }: FoundOrdinary, original: DeadLetter): Promise<boolean> {
    // If this dead letter was redriven before, one of a later generation is the result of that redrive, and must run.
    if (!this.claim(head, head.generation)) return false;
    const isNew = await this.retryBriefly(() => this.change.assembly.deadLetters.redrives.add(head, original));
    if (isNew) this.handledGenerations.set(messageOf(head), Infinity);
    return isNew;
  }

  /** Marks the message's dead letters as handled up to that generation. Returns false if this one already was. */
  private claim(head: Head, upTo: number): boolean {
    const message = messageOf(head);
    const handled = this.handledGenerations.get(message) ?? this.olderGenerations.get(message) ?? -1;
    if (head.generation <= handled) return false;
    if (this.handledGenerations.size >= REMEMBERED_MESSAGES) {
      this.olderGenerations = this.handledGenerations;
      this.handledGenerations = new Map();
    }
    this.handledGenerations.set(message, upTo);
    return true;
  }

  private async prepare(consumer: string): Promise<void> {
    if (this.readyConsumers.has(consumer)) return;
    const main = (await this.change.assembly.directory.findOperable(consumer)).states[0]!;
    this.readyConsumers.add(consumer);
    if (!this.change.dryRun) await this.retryBriefly(() => this.provision(consumer, main), PROVISION_RETRY_TIME);
  }

  /** Creates the redrive stream like the dead-letter stream, and a consumer on it like the handler's main one. */
  private async provision(consumer: string, { config, paused }: ConsumerState): Promise<void> {
    const { context, deadLetters } = this.change.assembly;
    const { broker, settings } = context;
    const { queue, redrives } = deadLetters;
    const { stream } = redrives.box;
    const dead = (await broker.stream(queue.store.box.stream.name))?.config;
    const like = dead && { ...followedFields([dead]), storage: dead.storage };
    stream.configure({ ...stream.wanted, ...like, ...chosenFields(settings.internalStreams) });
    if (!(await stream.create())) await raiseReplicasOrWarn(context, stream.name, stream.wanted.num_replicas ?? 1);
    // An operator who may not change the consumer uses it as it was provisioned.
    const mayChange =
      broker.mayProvision && (await broker.mayPublish(`$JS.API.CONSUMER.CREATE.${stream.name}.${consumer}.0`));
    const provisioned = mayChange ? undefined : await redrives.consumerOf(consumer);
    const redriving = provisioned ?? (await applyConsumer(broker, redrives.plan(consumer, config)));
    if (redriving.paused !== paused) await broker.pauseConsumer(stream.name, consumer, paused, redriving);
    broker.signal(redriveNudgeSubject(settings.service));
  }

  /**
   * Outlasts the refusals that a second operator causes on a cluster: a new stream or consumer has no leader yet, or
   * the same copy is still being stored.
   */
  private retryBriefly<T>(work: () => Promise<T>, retryTime = RETRY_TIME): Promise<T> {
    const { clock } = this.change.assembly.context;
    const deadline = clock.now() + retryTime;
    return retryPaced(clock, () =>
      work().catch((error: unknown) => {
        if (failedWith(error, 'unavailable') && clock.now() < deadline) return TRY_AGAIN;
        throw error;
      }),
    );
  }
}
