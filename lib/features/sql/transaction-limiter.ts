import { HAND_BACK, type Outcome } from '../../core/delivery/delivery.js';
import type { Step } from '../../core/delivery/pipeline.js';
import { Queue } from '../../util/queue.js';

interface Waiting {
  readonly mustNotHandBack: boolean;
  readonly resolve: (gotSlot: boolean) => void;
}

/** Limits the open transactions of all handlers in a process. Waiting messages are served in order of arrival. */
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
    return { intercept: (_, next) => this.run(next, mustNotHandBack()) };
  }

  private async run(next: () => Promise<Outcome>, mustNotHandBack: boolean): Promise<Outcome> {
    if (this.free > 0) this.free--;
    else if (this.draining.aborted && !mustNotHandBack) return HAND_BACK;
    else if (!(await new Promise((resolve) => this.queue.push({ mustNotHandBack, resolve })))) return HAND_BACK;
    try {
      return await next();
    } finally {
      if (this.queue.size > 0) this.queue.shift()!.resolve(true);
      else this.free++;
    }
  }
}
