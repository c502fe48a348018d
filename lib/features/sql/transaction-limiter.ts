import { HAND_BACK } from '../../core/delivery/delivery.js';
import type { Step } from '../../core/delivery/pipeline.js';
import { Queue } from '../../util/queue.js';

interface Waiting {
  readonly mustNotHandBack: boolean;
  readonly resolve: (gotSlot: boolean) => void;
}

/** Limits the open transactions of all handlers in a process. Waiting work is served in order of arrival. */
export class TransactionLimiter {
  private readonly queue = new Queue<Waiting>();

  constructor(
    private free: number,
    private readonly draining: AbortSignal,
  ) {
    draining.addEventListener('abort', () => {
      for (const waiting of this.queue.takeAll()) {
        if (waiting.mustNotHandBack) this.queue.push(waiting);
        else waiting.resolve(false);
      }
    });
  }

  step(mustNotHandBack: () => boolean): Step {
    return { intercept: (_, next) => this.run(next, HAND_BACK, mustNotHandBack()) };
  }

  /** Runs the work in a slot. Returns `handedBack` instead if shutdown begins before it has one. */
  async run<T>(work: () => Promise<T>, handedBack: T, mustNotHandBack = false): Promise<T> {
    if (this.draining.aborted && !mustNotHandBack) return handedBack;
    if (this.free > 0) this.free--;
    else if (!(await new Promise((resolve) => this.queue.push({ mustNotHandBack, resolve })))) return handedBack;
    try {
      return await work();
    } finally {
      if (this.queue.size > 0) this.queue.shift()!.resolve(true);
      else this.free++;
    }
  }
}
