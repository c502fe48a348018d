import { randomUUID } from 'node:crypto';
import type { ConsumerState } from '../../broker/broker.js';
import type { JetStreamErrorInfo } from '../logging/hooks.js';
import { NOTE_LIFETIME, type ProgressNote, ProgressStore, type Suspension } from './store.js';
import { Postponements } from './postponements.js';
import { Ticker } from '../../util/clock.js';
import { NANOS_PER_MILLI } from '../../util/duration.js';
import { messageOf } from '../../util/error-text.js';
import { withoutPasswords } from '../../util/text.js';
import { Effort, SETBACK_LIFETIME, TABLE } from './effort.js';
import type { Context } from '../context.js';
import type { ServerClock } from '../storage/server-clock.js';

export const NOTE_INTERVAL = 2000;
/** Within this long of any delivery, either a message is settled or its worker has written a note. */
export const NOTE_DELAY = 2 * NOTE_INTERVAL + 1000;
export const MAX_ERROR_LENGTH = 500;

interface Tracked {
  readonly efforts: Map<string, Effort>;
  lastError?: { message: string; at: number };
  suspension?: Suspension | undefined;
  failing?: { sequences: readonly number[]; until: number } | undefined;
  hasNotes: boolean;
  isWriting: boolean;
}

export function sourceOf(consumer: Pick<ConsumerState, 'stream' | 'name'> | undefined): string {
  return consumer ? `${consumer.stream}.${consumer.name}` : TABLE;
}

/** Tracks the progress of this process's handlers, and tells other processes when one of them settles nothing. */
export class ProgressTracker {
  readonly store: ProgressStore;
  readonly postponements: Postponements;
  readonly worker = randomUUID().slice(0, 13);
  private readonly handlers = new Map<string, Tracked>();
  /** The handlers by their own names and by their consumers' names, because an error can carry either. */
  private readonly byAnyName = new Map<string, Tracked>();
  private readonly interval: number;
  private readonly ticker: Ticker;
  private isClosed = false;
  private cannotWrite = false;

  constructor(
    private readonly context: Context,
    private readonly serverClock: ServerClock,
  ) {
    const { broker, clock, notifier, settings, timings } = context;
    this.store = new ProgressStore(broker, settings.service, (error) => notifier.report(error, { source: 'consumer' }));
    this.postponements = new Postponements(clock);
    this.interval = timings.pollInterval(NOTE_INTERVAL);
    this.ticker = new Ticker(
      clock,
      () => this.interval,
      () => this.tick(),
    );
    notifier.on('error', (error, info) => this.failed(error, info));
  }

  /** Returns the same object each time, so that a partition that keeps restarting is seen to make no progress. */
  effortOf(handler: string, consumer: ConsumerState | undefined): Effort {
    const tracked: Tracked = this.handlers.get(handler) ?? {
      efforts: new Map<string, Effort>(),
      hasNotes: false,
      isWriting: false,
    };
    this.handlers.set(handler, tracked);
    this.byAnyName.set(handler, tracked).set(consumer?.name ?? handler, tracked);
    const source = sourceOf(consumer);
    const ackWait = (consumer?.config.ack_wait ?? 0) / NANOS_PER_MILLI;
    const effort =
      tracked.efforts.get(source) ??
      new Effort(source, ackWait, this.context.clock, this.start, () => tracked.suspension !== undefined);
    tracked.efforts.set(source, effort);
    this.start();
    return effort;
  }

  /**
   * Returns this process's notes on the handler at the server time `now`, or `undefined` if it does not run the
   * handler.
   */
  notesOf(handler: string, now: number): ProgressNote[] | undefined {
    const tracked = this.handlers.get(handler);
    return tracked && this.takeNotes(tracked, now);
  }

  /** Records that this process has suspended the handler, or with `undefined` that it runs the handler again. */
  suspend(handler: string, suspension: Suspension | undefined): void {
    const tracked = this.handlers.get(handler);
    if (tracked) tracked.suspension = suspension;
    this.start();
  }

  /** Tells the other workers, until that time, which of the handler's messages are failing in this process. */
  noteFailing(handler: string, sequences: readonly number[], until: number): void {
    const tracked = this.handlers.get(handler);
    if (tracked) tracked.failing = sequences.length > 0 ? { sequences, until } : undefined;
    this.start();
  }

  /** Returns the other workers' notes that are still valid. `now` is the server's time. */
  async notesOfOthers(handler: string, now?: number): Promise<ProgressNote[]> {
    const time = now ?? (await this.serverClock.now());
    const { notes } = await this.store.read(handler);
    return notes.filter(({ worker, at }) => worker !== this.worker && time - at < NOTE_LIFETIME);
  }

  /** Returns the handler's last error in this process, if it is recent. */
  lastErrorOf(handler: string): string | undefined {
    const { message, at = -Infinity } = this.handlers.get(handler)?.lastError ?? {};
    return this.context.clock.now() - at <= SETBACK_LIFETIME ? message : undefined;
  }

  close(): void {
    this.isClosed = true;
    this.ticker.stop();
  }

  private readonly start = (): void => {
    if (!this.isClosed && this.interval < Infinity) this.ticker.start();
  };

  private failed(error: Error, { source, consumer }: JetStreamErrorInfo): void {
    const tracked = consumer === undefined ? undefined : this.byAnyName.get(consumer);
    // Two errors are no setback: a failed hook blocks nothing, and a wait for a duplicate's transaction ends with it.
    if (!tracked || source === 'hook' || 'isWait' in error) return;
    const message = withoutPasswords(messageOf(error)).slice(0, MAX_ERROR_LENGTH);
    tracked.lastError = { message, at: this.context.clock.now() };
    for (const effort of tracked.efforts.values()) {
      if (source !== 'ack') {
        // An unreachable table may have rows, so its errors always count.
        if (effort.held.hasWork || (effort.source === TABLE && source === 'inbox')) effort.failed(message);
      } else if (effort.held.hasWork && effort.source.endsWith(`.${consumer}`)) effort.ackFailed(message);
    }
  }

  private takeNotes({ efforts, suspension, failing }: Tracked, now: number): ProgressNote[] {
    const serverAhead = now - this.context.clock.now();
    const onServer = (time: number): number => Math.round(time + serverAhead);
    const samples = Array.from(efforts.values(), (effort) => {
      const { messages, hasWork, isResting } = effort.held;
      const startedAt = messages.reduce((first, held) => Math.min(first, held.startedAt ?? Infinity), Infinity);
      return { effort, hasWork, isResting, runningSince: startedAt < Infinity ? onServer(startedAt) : undefined };
    });
    // A handler's consumers share its concurrency, so one of them may be waiting for another's job.
    const isRunning = samples.some(({ runningSince }) => runningSince !== undefined);
    const ofEfforts = samples.flatMap(({ effort, hasWork, isResting, runningSince }) => {
      if (hasWork && !isRunning) effort.setBack();
      const note = { source: effort.source, worker: this.worker, at: now };
      const notes = effort.troubles.map(({ since, until, error, isOfAcks }): ProgressNote => ({
        ...note,
        stuck: [onServer(since), onServer(until)],
        error,
        isOfAcks,
      }));
      return isResting || runningSince !== undefined ? [...notes, { ...note, runningSince, isResting }] : notes;
    });
    const sequences = failing && this.context.clock.now() < failing.until ? failing.sequences : undefined;
    if (!suspension && !sequences) return ofEfforts;
    const resting = suspension && { isResting: true, suspended: { ...suspension, since: onServer(suspension.since) } };
    return [
      ...ofEfforts,
      { source: samples[0]!.effort.source, worker: this.worker, at: now, failing: sequences, ...resting },
    ];
  }

  /** Returns true while there is something to track. */
  private tick(): boolean {
    let isActive = false;
    for (const [handler, tracked] of this.handlers) {
      const efforts = [...tracked.efforts.values()];
      const hasReceived = efforts.some((effort) => effort.hasReceived);
      const isFlowing = efforts.some((effort) => effort.hasSettled);
      const notes = this.takeNotes(tracked, this.context.clock.now());
      // A handler that settles messages writes no note, unless a part of it is stuck or suspended.
      const isStuck = notes.some(({ stuck }) => stuck && stuck[1] - stuck[0] >= NOTE_INTERVAL);
      const needsNotes =
        isStuck || tracked.suspension !== undefined || (!isFlowing && (hasReceived || notes.length > 0));
      if (!tracked.isWriting && (needsNotes || tracked.hasNotes)) void this.share(handler, tracked, needsNotes);
      for (const effort of efforts) {
        effort.hasReceived = false;
        effort.hasSettled = false;
      }
      isActive ||= hasReceived || notes.length > 0 || tracked.hasNotes;
    }
    return isActive;
  }

  private async share(handler: string, tracked: Tracked, needsNotes: boolean): Promise<void> {
    tracked.isWriting = true;
    tracked.hasNotes = needsNotes;
    await this.write(handler, (now) => (needsNotes ? this.takeNotes(tracked, now) : []));
    tracked.isWriting = false;
  }

  /**
   * Replaces this worker's notes under that name. It never rejects, and reports only the first of consecutive failures.
   */
  async write(name: string, notesAt: (now: number) => ProgressNote[]): Promise<void> {
    try {
      const now = Math.round(await this.serverClock.now());
      await this.store.write(name, this.worker, notesAt(now), now);
      this.cannotWrite = false;
    } catch (cause) {
      if (this.isClosed || this.cannotWrite) return;
      this.cannotWrite = true;
      const message = `Progress notes cannot be stored, so other processes may misjudge a stall: ${messageOf(cause)}.`;
      this.context.notifier.report(new Error(message, { cause }), { source: 'consumer' });
    }
  }
}
