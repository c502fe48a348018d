import type { Context } from '../../core/context.js';
import type { AttemptStore } from '../../core/retries/attempt-store.js';
import type { Workers } from '../../core/runtime/workers.js';
import type { DeadLetterQueue } from './queue.js';
import type { RedriveStore } from './redrive-store.js';

/** The dependencies that the files of this feature share. */
export interface DeadLetterContext extends Context {
  readonly queue: DeadLetterQueue;
  readonly redrives: RedriveStore;
  readonly attempts: AttemptStore;
  readonly workers: Workers;
}
