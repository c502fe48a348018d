import { type Clock, Ticker } from '../../util/clock.js';
import type { Intake } from './consumer.js';
import type { HeldMessage } from './held-message.js';
import type { Scheduler } from './scheduler.js';
import type { Window } from './window.js';

/** How often the queue is checked for messages that wait far longer than the window expected. */
const CONGESTION_CHECK = 1000;

/**
 * The intake of a shared consumer. It pulls the messages that it can start soon, and hands back those that it cannot.
 */
export class Prefetcher implements Intake {
  private readonly congestion: Ticker;
  /** The newest message that was waiting at the last check. */
  private lastWaiting: HeldMessage | undefined;

  constructor(
    private readonly concurrency: number,
    private readonly window: Window,
    private readonly scheduler: Scheduler,
    private readonly consumer: () => { readonly heldCount: number; readonly feed: { cancelPulls(): void } },
    clock: Clock,
  ) {
    this.congestion = new Ticker(
      clock,
      () => CONGESTION_CHECK,
      () => this.relieveCongestion(),
    );
  }

  demand(held: number, requested: number): number {
    return this.window.demand(held, requested);
  }

  arrived(_: unknown, held: number): void {
    if (held >= this.concurrency) this.congestion.start();
  }

  close(): void {
    this.congestion.stop();
  }

  /**
   * Hands queued messages back if the window was sized for fast messages and slow ones arrived. Other workers may be
   * idle.
   */
  private relieveCongestion(): boolean {
    const { heldCount, feed } = this.consumer();
    if (heldCount > this.concurrency && this.lastWaiting && this.scheduler.waiting.includes(this.lastWaiting)) {
      this.window.collapse();
      feed.cancelPulls();
      this.scheduler.handBackWaiting();
    }
    this.lastWaiting = this.scheduler.waiting.at(-1);
    return this.lastWaiting !== undefined;
  }
}
