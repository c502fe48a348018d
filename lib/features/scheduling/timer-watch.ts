import type { StreamState } from '../../broker/broker.js';
import type { Context } from '../../core/context.js';
import { readSubject } from '../../core/topology/permissions.js';
import { formatDuration } from '../../util/duration.js';
import { messageOf } from '../../util/error-text.js';
import { Loop } from '../../util/loop.js';
import { findStuck, setAgain, STUCK_AFTER, stuckProblem, type StuckTimer } from './stuck-timers.js';

const INTERVAL = 2000;
/** The pause between two looks while the whole stream is searched. */
const SEARCH_PAUSE = 50;
/** Timers with the same delay fall due in the order in which they were set, so each look begins with the oldest. */
export const OLDEST = { after: 0, count: 5 };
const OTHERS_PER_LOOK = 20;
/** A timer that is stuck again after it was set again is found within this long, and belongs to the same stall. */
const STALL_MEMORY = STUCK_AFTER + INTERVAL;

/**
 * Finds one stream's timers that the server has failed to fire, and sets them again. The server has no index by due time,
 * so each look reads the oldest timers and a few others in turn. One stuck timer starts a search of the whole stream.
 */
export class TimerWatch {
  private readonly loop: Loop;
  private position = 0;
  /** A search is over when it has reached the stream's end twice, because it begins in the middle. */
  private endsToReach = 0;
  /** From when until when timers are known to have been stuck, by this process's clock, and why that was not fixed. */
  private stall: { readonly since: number; readonly until: number; cause?: string } | undefined;
  private mayRead = false;
  private isFailing = false;

  constructor(
    private readonly context: Context,
    private readonly stream: string,
  ) {
    this.loop = new Loop(
      context.clock,
      () => this.look().catch((error: unknown) => this.failed(error)),
      (error) => this.report(error),
    );
  }

  start(): void {
    if (this.context.timings.pollInterval(INTERVAL) < Infinity) this.loop.wake();
  }

  stop(): void {
    void this.loop.stop();
  }

  problems(stallAfter: number): string[] {
    const { stall, stream, context } = this;
    const isStalled = stall && (stall.cause ? context.clock.now() : stall.until) - stall.since >= stallAfter;
    return isStalled ? [stuckProblem(stream, formatDuration(stallAfter), stall.cause)] : [];
  }

  /** Returns the time until the next look. */
  private async look(): Promise<number> {
    const { context, stream: name } = this;
    const { broker, clock } = context;
    this.mayRead ||= await broker.mayPublish(readSubject(name));
    if (!this.mayRead) return Infinity;
    const stream = await broker.stream(name);
    const stuck = stream ? await this.nextStuck(stream) : [];
    if (stream && stuck.length > 0) {
      this.endsToReach = 2;
      const oldest = clock.now() - (stream.now - Math.min(...stuck.map(({ since }) => since)));
      this.stall = { ...this.stall, since: Math.min(this.stall?.since ?? oldest, oldest), until: clock.now() };
      const count = await setAgain(context, stream, stuck);
      if (count > 0)
        this.report(new Error(`The server had not fired ${count} timer(s) of ${name}, so they were set again.`));
    }
    if (this.stall && clock.now() - this.stall.until < STALL_MEMORY) delete this.stall.cause;
    else this.stall = undefined;
    this.isFailing = false;
    return this.endsToReach > 0 ? SEARCH_PAUSE : INTERVAL;
  }

  /** The position stays before stuck timers, so that they are found again until they are gone. */
  private async nextStuck(stream: StreamState): Promise<StuckTimer[]> {
    const { broker } = this.context;
    let found = await findStuck(broker, stream, OLDEST);
    if (found.stuck.length === 0 && found.last !== undefined) {
      found = await findStuck(broker, stream, { after: Math.max(this.position, found.last), count: OTHERS_PER_LOOK });
    }
    if (found.stuck.length > 0) return found.stuck;
    this.position = found.last ?? 0;
    if (found.last === undefined && this.endsToReach > 0) this.endsToReach--;
    return [];
  }

  /** Reports only the first of consecutive failures. */
  private failed(cause: unknown): number {
    if (this.stall) this.stall.cause = messageOf(cause);
    const what = this.stall ? 'are overdue, and could not be set again' : 'could not be checked';
    if (!this.isFailing) this.report(new Error(`Timers of ${this.stream} ${what}: ${messageOf(cause)}.`, { cause }));
    this.isFailing = true;
    return INTERVAL;
  }

  private report(error: Error): void {
    const { notifier, shutdown } = this.context;
    if (!shutdown.draining.aborted) notifier.report(error, { source: 'timers' });
  }
}
