import type { ProgressTracker } from '../../core/progress/tracker.js';
import type { Workers } from '../../core/runtime/workers.js';
import type { ControlStore } from '../../core/storage/control-store.js';
import type { StoragePressure } from '../../core/storage/pressure.js';
import type { DeadLetterQueue } from '../dead-letters/queue.js';
import type { SourcingContext } from '../sourcing/context.js';
import type { OrderStore } from './keys/order-store.js';

/**
 * The dependencies of this feature. It builds on sourcing, because a partition stream is a copy of the user's stream.
 */
export interface OrderingContext extends SourcingContext {
  readonly order: OrderStore;
  readonly control: ControlStore;
  readonly deadLetters: DeadLetterQueue;
  readonly workers: Workers;
  readonly progress: ProgressTracker;
  readonly pressure: StoragePressure;
  readonly reserve: { lendToServer(): Promise<void> };
}
