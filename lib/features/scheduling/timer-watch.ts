import type { StreamState } from '../../broker/broker.js';
import type { Context } from '../../core/context.js';
import { readSubject } from '../../core/topology/permissions.js';
import { messageOf } from '../../util/error-text.js';
import { Loop } from '../../util/loop.js';
import {
  type Batch,
  findStuck,
  longestStuck,
  OLDEST,
  setAgain,
  stallProblems,
  STUCK_AFTER,
  type StuckTimer,
} from './stuck-timers.js';

const INTERVAL = 2000;
/** The pause between two looks while the whole stream is searched. */
const SEARCH_PAUSE = 50;
const OTHERS: Batch = { ...OLDEST, count: 20 };
/** A search reads many timers at a time, because each look that finds stuck ones waits for a round of firings. */
const OTHERS_IN_SEARCH: Batch = { count: 500, bytes: 8 * 1024 * 1024 };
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
      () => this.look(),
      (error) => this.failed(error),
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
    if (!stall) return [];
    const until = stall.cause ? context.clock.now() : stall.until;
    return stallProblems(stream, until - stall.since, stallAfter, stall.cause);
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
      const oldest = clock.now() - longestStuck(stream, stuck);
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

  /** The position stays just before stuck timers, so that they are found again until they are gone. */
  private async nextStuck(stream: StreamState): Promise<StuckTimer[]> {
    const { broker } = this.context;
    let { stuck, last } = await findStuck(broker, stream, OLDEST);
    if (last !== undefined) {
      // A failing look is repeated, so it reads little.
      const batch = this.endsToReach > 0 && !this.isFailing ? OTHERS_IN_SEARCH : OTHERS;
      const others = await findStuck(broker, stream, batch, stuck.length > 0 ? last : Math.max(this.position, last));
      if (others.stuck[0]) this.position = others.stuck[0].sequence - 1;
      stuck = [...stuck, ...others.stuck];
      last = others.last;
    }
    if (stuck.length > 0) return stuck;
    this.position = last ?? 0;
    if (last === undefined && this.endsToReach > 0) this.endsToReach--;
    return [];
  }

  /** Reports only the first of consecutive failures. */
  private failed(cause: Error): void {
    if (this.stall) this.stall.cause = messageOf(cause);
    const what = this.stall ? 'are overdue, and could not be set again' : 'could not be checked';
    if (!this.isFailing) this.report(new Error(`Timers of ${this.stream} ${what}: ${messageOf(cause)}.`, { cause }));
    this.isFailing = true;
  }

  private report(error: Error): void {
    const { notifier, shutdown } = this.context;
    if (!shutdown.draining.aborted) notifier.report(error, { source: 'timers' });
  }
}
