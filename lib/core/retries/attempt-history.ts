import { randomUUID } from 'node:crypto';
import { HAND_BACK, type Outcome } from '../delivery/delivery.js';
import type { HeldMessage } from '../delivery/held-message.js';
import { MessageState } from '../delivery/message-state.js';
import type { Failure, Step } from '../delivery/pipeline.js';
import type { Shutdown } from '../delivery/shutdown.js';
import { type AttemptRecord, emptyRecord, type GivenUp } from './attempt-store.js';
import type { Clock } from '../../util/clock.js';
import { reviveError, type StoredError, toError } from '../../util/error-text.js';
import { retryUntilSuccess } from '../../util/retry.js';
import { digest } from '../../util/text.js';
import type { CrashIsolation } from './crash-isolation.js';

/** A message becomes a suspect after this many unexplained redeliveries. A single one is normal. */
const SUSPECT_AFTER = 2;
const SUSPECT_DELAY = 1000;
/** A longer subject is left out of the record, which must fit in one message. */
const MAX_SUBJECT_BYTES = 256;

/** The decision to give a message up. Each later delivery of the message gets the same value. */
export const GIVEN_UP = new MessageState<GivenUp>('given-up');
/** Set if the message's failure used no attempt: the time since which that has been so, in any worker. */
export const POSTPONED_SINCE = new MessageState<number>('postponed-since');

export interface AttemptRecords {
  describe(error: Error): StoredError;
  read(held: HeldMessage): Promise<{ record: AttemptRecord; revision: number } | undefined>;
  /** Returns the record's revision. */
  write(held: HeldMessage, record: AttemptRecord): Promise<number>;
  remove(revision: number): Promise<void>;
}

export interface AttemptHistoryOptions {
  store: AttemptRecords;
  maxCrashes: number;
  suspects: CrashIsolation;
  /** An operator can end a wait on the server that is longer than this. So the record must say when such a wait is over. */
  longWait: number;
  /** Returns true if the consumer has `max_deliver`, because a hand-back counts against that limit. */
  mustNotHandBack: () => boolean;
  shutdown: Shutdown;
  clock: Clock;
  onError: (error: Error, held: HeldMessage) => void;
}

/**
 * Counts a message's failures and crashes, because the server's delivery count does not tell them from hand-backs. The
 * record is read only on a redelivery, and written only when a delivery does not end in an ack.
 */
export class AttemptHistory implements Step {
  private readonly records = new WeakMap<HeldMessage, AttemptRecord>();
  /** The latest revision of each message's stored record. */
  private readonly revisions = new WeakMap<HeldMessage, number>();
  /** The messages of partitions whose records are being read. */
  private readonly reading = new Set<HeldMessage>();
  /** This handler's suspects that are running or wait for their turn. */
  private readonly isolated = new Set<HeldMessage>();

  /**
   * Records the crashes of suspects. This step runs inside the scheduler, as it must know when a suspect really starts.
   */
  readonly crashWatch: Step = {
    appliesTo: (held) => held.runsAlone,
    intercept: (held, next) => this.runAlone(held, next),
  };

  constructor(private readonly options: AttemptHistoryOptions) {}

  intercept(held: HeldMessage, next: () => Promise<Outcome>): Promise<Outcome> {
    if (held.deliveryCount > 1 || held.inPlace?.hasHistory) return this.resume(held, next);
    return next().then((outcome) => (outcome.kind === 'ack' ? outcome : this.afterFailure(held, outcome)));
  }

  afterFailure(held: HeldMessage, outcome: Failure): Promise<Outcome> {
    return this.recordOutcome(held, emptyRecord(), outcome);
  }

  /**
   * Hands the chosen messages back once their records are read, or they would begin to wait in a later step. Chosen
   * suspects that wait for their turn are handed back at once, or their partition would wait for all suspects ahead.
   */
  handBackWaiting(chosen: (held: HeldMessage) => boolean): void {
    for (const held of this.reading) if (chosen(held)) this.reading.delete(held);
    for (const held of this.isolated) if (chosen(held)) this.options.suspects.handBack(held);
  }

  private async resume(held: HeldMessage, next: () => Promise<Outcome>): Promise<Outcome> {
    if (held.inPlace) this.reading.add(held);
    const read = await this.retryUntilSuccess(held, () => this.options.store.read(held));
    const isRecalled = held.inPlace && !this.reading.delete(held);
    if (!read || isRecalled) return HAND_BACK;
    const record = read.value?.record ?? emptyRecord();
    if (read.value) this.removeWhenSettled(held, read.value.revision);
    held.attempt = record.failures + 1;
    if (record.verdict && record.error) {
      GIVEN_UP.set(held, record.givenUp);
      return { kind: 'terminate', reason: record.verdict, error: reviveError(record.error) };
    }

    if (held.inPlace?.isFirstHere && record.retry) {
      // The wait is at most the whole delay, in case the clocks of the two workers disagree.
      const delay = Math.min(record.retry.at - this.options.clock.now(), record.retry.delay);
      if (delay > 0) return { kind: 'retry', delay };
    }

    // A partition's owner needs no such write: it alone runs the message, and it waits out the delay by itself.
    if (!held.inPlace && record.retry && record.retry.delay > this.options.longWait) await this.endWait(held, record);

    const unexplained = unexplainedDeliveries(held, record);
    const suspectAfter = Math.max(1, Math.min(SUSPECT_AFTER, this.options.maxCrashes - 1));
    // A late write can note a crash that the deliveries do not confirm. A partition counts its owners, and not deliveries.
    const hasCrashedAlone = record.crashes > 0 && (held.inPlace !== undefined || unexplained >= SUSPECT_AFTER);
    if (hasCrashedAlone && suspectAfter + record.crashes >= this.options.maxCrashes) {
      const error = new Error(
        `Its worker was lost ${unexplained} times, the last ${record.crashes} while it ran alone`,
      );
      return this.recordOutcome(held, record, { kind: 'terminate', reason: 'crashed', error });
    }
    held.runsAlone = unexplained >= suspectAfter;
    this.records.set(held, record);
    const outcome = await (held.runsAlone ? this.isolate(held, next) : next());
    return outcome.kind === 'ack' ? outcome : this.recordOutcome(held, record, outcome);
  }

  /**
   * Records that the message is back. After a lost nak it is back early, and an operator who took it for waiting would
   * start it a second time. The write is tried once, because a full server gets room only if messages run.
   */
  private async endWait(held: HeldMessage, record: AttemptRecord): Promise<void> {
    const { clock, store, onError } = this.options;
    record.retry = { ...record.retry, at: Math.min(record.retry!.at, Math.round(clock.now())), delay: 0 };
    try {
      this.removeWhenSettled(held, await store.write(held, record));
    } catch (error) {
      onError(toError(error), held);
    }
  }

  /**
   * Runs a suspect in isolation, or hands it back if another handler has a suspect. Waiting behind that handler's long
   * job would fill this handler's window.
   */
  private async isolate(held: HeldMessage, next: () => Promise<Outcome>): Promise<Outcome> {
    const { suspects, mustNotHandBack } = this.options;
    if (!mustNotHandBack() && suspects.isBusyFor(held.consumer)) return { kind: 'retry', delay: SUSPECT_DELAY };
    this.isolated.add(held);
    return suspects.run(held, next).finally(() => this.isolated.delete(held));
  }

  /** Records a crash before the suspect runs, and clears it if the worker survives. */
  private async runAlone(held: HeldMessage, next: () => Promise<Outcome>): Promise<Outcome> {
    const record = this.records.get(held)!;
    if (!(await this.save(held, { ...record, crashes: record.crashes + 1 }))) return HAND_BACK;
    const outcome = await next();
    record.crashes = 0;
    record.handBacks += unexplainedDeliveries(held, record);
    await this.save(held, record);
    return outcome;
  }

  private async recordOutcome(held: HeldMessage, record: AttemptRecord, outcome: Failure): Promise<Outcome> {
    if (outcome.kind === 'retry' && !outcome.error && held.inPlace) return outcome;
    if (outcome.error) record.error = this.options.store.describe(outcome.error);
    if (outcome.kind === 'terminate') {
      record.verdict = outcome.reason;
      record.givenUp = GIVEN_UP.set(held, { id: randomUUID(), at: new Date(this.options.clock.now()).toISOString() });
    } else if (!outcome.error) record.handBacks++;
    else if (outcome.spendAttempt === false) {
      record.postponedSince = POSTPONED_SINCE.set(held, record.postponedSince ?? Math.round(this.options.clock.now()));
      // The count explains the redelivery, which would otherwise look like a crash. A retry in place causes none.
      if (!held.inPlace) record.handBacks++;
    } else {
      record.failures++;
      record.postponedSince = undefined;
    }
    if (outcome.kind === 'retry' && outcome.error) {
      const isCopy = held.ordering !== undefined || held.generation > 0;
      record.retry = {
        at: Math.round(this.options.clock.now() + outcome.delay),
        delay: outcome.delay,
        failures: record.failures,
        handBacks: record.handBacks,
        delivery: held.deliveryCount,
        ...(held.ordering && { key: digest(32, held.ordering.key) }),
        ...(isCopy && Buffer.byteLength(held.subject) <= MAX_SUBJECT_BYTES && { subject: held.subject }),
      };
    }
    await this.save(held, record);
    return outcome;
  }

  private async save(held: HeldMessage, record: AttemptRecord): Promise<boolean> {
    const written = await this.retryUntilSuccess(held, () => this.options.store.write(held, record));
    if (written) this.removeWhenSettled(held, written.value);
    return written !== undefined;
  }

  private removeWhenSettled(held: HeldMessage, revision: number): void {
    const isListening = this.revisions.has(held);
    this.revisions.set(held, revision);
    if (isListening) return;
    const { store, onError } = this.options;
    held.whenConfirmed((confirmed) => {
      if (confirmed) store.remove(this.revisions.get(held)!).catch((error: unknown) => onError(toError(error), held));
    });
  }

  /**
   * Retries a store call while the message stays held. Without its record, a message could run after it was given up,
   * or be retried forever.
   */
  private retryUntilSuccess<T>(held: HeldMessage, call: () => Promise<T>): Promise<{ value: T } | undefined> {
    const { clock, shutdown, onError } = this.options;
    return retryUntilSuccess(clock, shutdown.expired, (error) => onError(error, held), call);
  }
}

/** Returns the number of earlier deliveries for which no worker recorded an outcome. */
function unexplainedDeliveries(held: HeldMessage, record: AttemptRecord): number {
  const earlier = held.deliveryCount - 1;
  const lost = held.inPlace ? Math.min(earlier, held.inPlace.lostOwners) : earlier - record.failures;
  return Math.max(0, lost - record.handBacks);
}
