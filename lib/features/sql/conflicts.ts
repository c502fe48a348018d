import type { HeldMessage } from '../../core/delivery/held-message.js';
import { isNonRetryable, isRetryAfter } from '../../core/errors.js';
import type { Context } from '../../core/context.js';
import { finishesWithin } from '../../util/clock.js';
import { isConflict } from './sql-state.js';

/** After this many reruns of one attempt, a conflict is a failure like any other. */
const MAX_RERUNS = 20;
/** A message that has lost this often is probably after a busy row. */
const QUEUE_AFTER = 2;
const MAX_JITTER = 50;
/** One long transaction must not hold up the handler's other messages for all of its length. */
const MAX_WAIT_IN_QUEUE = 5000;

/**
 * Runs one handler's transactions again after a serialization failure or a deadlock. On a busy row a rerun could lose to new
 * messages every time, so reruns that keep losing go one at a time, and new transactions wait for them.
 */
export class Conflicts {
  /** Resolves when the last in the queue is done. */
  private queue: Promise<void> | undefined;

  constructor(private readonly context: Context) {}

  /** @param transaction Told whether a conflict would be followed by a rerun. */
  async run<T>(held: HeldMessage, transaction: (mayRerun: boolean) => Promise<T>): Promise<T> {
    const { clock, timings } = this.context;
    if (this.queue) await finishesWithin(clock, MAX_WAIT_IN_QUEUE, this.queue);
    let leaveQueue: (() => void) | undefined;
    try {
      for (let reruns = 0; ; reruns++) {
        try {
          return await transaction(reruns < MAX_RERUNS);
        } catch (error) {
          if (reruns === MAX_RERUNS || !deservesRerun(held, error)) throw error;
        }
        if (reruns + 1 === QUEUE_AFTER) leaveQueue = await this.waitInQueue();
        else await timings.pause(Math.random() * Math.min(2 ** reruns, MAX_JITTER));
        held.forgetPayload();
      }
    } finally {
      leaveQueue?.();
    }
  }

  /** Returns the function that lets the next one go. */
  private async waitInQueue(): Promise<() => void> {
    const ahead = this.queue;
    let done!: () => void;
    const own = (this.queue = new Promise<void>((resolve) => (done = resolve)));
    if (ahead) await finishesWithin(this.context.clock, MAX_WAIT_IN_QUEUE, ahead);
    return () => {
      if (this.queue === own) this.queue = undefined;
      done();
    };
  }
}

/** A handler that wrapped the conflict in one of our errors has said what it wants, and an aborted one has no time left. */
export function deservesRerun(held: HeldMessage, error: unknown): boolean {
  return isConflict(error) && !isNonRetryable(error) && !isRetryAfter(error) && !held.isAborted;
}
