import { isNonRetryable, isRetryAfter } from '../../core/errors.js';
import type { Context } from '../../core/context.js';
import { finishesWithin } from '../../util/clock.js';
import { isConflict } from './sql-state.js';

/** After this many reruns of one attempt, a conflict counts as an ordinary failure. */
const MAX_RERUNS = 20;
/** A message is queued after this many conflicts, because it probably updates a contended row. */
const QUEUE_AFTER = 2;
const MAX_JITTER = 50;
/** The wait is limited, so that one long transaction does not block the handler's other messages until it ends. */
const MAX_WAIT_IN_QUEUE = 5000;

/** A message, or a batch of them. */
interface Abortable {
  readonly isAborted: boolean;
}

/**
 * Reruns one handler's transactions after a serialization failure or a deadlock. On a contended row, a rerun could lose
 * to new messages every time. So reruns that keep losing run one at a time, and new transactions wait for them.
 */
export class Conflicts {
  /** Resolves when the last rerun in the queue is done. */
  private queue: Promise<void> | undefined;

  constructor(private readonly context: Context) {}

  /** @param transaction Its argument says whether a conflict would be followed by a rerun. */
  async run<T>(work: Abortable, transaction: (mayRerun: boolean) => Promise<T>): Promise<T> {
    const { clock, timings } = this.context;
    if (this.queue) await finishesWithin(clock, MAX_WAIT_IN_QUEUE, this.queue);
    let leaveQueue: (() => void) | undefined;
    try {
      for (let reruns = 0; ; reruns++) {
        try {
          return await transaction(reruns < MAX_RERUNS);
        } catch (error) {
          if (reruns === MAX_RERUNS || !deservesRerun(work, error)) throw error;
        }
        if (reruns + 1 === QUEUE_AFTER) leaveQueue = await this.waitInQueue();
        else await timings.pause(Math.random() * Math.min(2 ** reruns, MAX_JITTER));
      }
    } finally {
      leaveQueue?.();
    }
  }

  /** Waits for the reruns ahead, and returns the function that lets the next one start. */
  private async waitInQueue(): Promise<() => void> {
    const ahead = this.queue;
    let done!: () => void;
    const own = new Promise<void>((resolve) => (done = resolve));
    this.queue = own;
    if (ahead) await finishesWithin(this.context.clock, MAX_WAIT_IN_QUEUE, ahead);
    return () => {
      if (this.queue === own) this.queue = undefined;
      done();
    };
  }
}

/**
 * Returns true if the error is a conflict that should be rerun. It should not if the handler chose an outcome by
 * wrapping it in one of this library's errors, or if the handler was aborted.
 */
export function deservesRerun(work: Abortable, error: unknown): boolean {
  return isConflict(error) && !isNonRetryable(error) && !isRetryAfter(error) && !work.isAborted;
}
