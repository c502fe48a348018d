import type { Context } from '../../core/context.js';
import { logTimeout } from '../../core/logging/failures.js';
import type { ReadyHandler } from '../../core/runtime/consumer-kind.js';
import type { Feature, PipelinePart } from '../../core/runtime/feature.js';
import { refuseMaxDeliver } from '../../core/runtime/max-deliver.js';
import type { Route } from '../../core/runtime/route.js';
import { toMillis } from '../../util/duration.js';
import { Batcher, type BatcherOptions } from './batcher.js';
import type { BatchOptions } from './options.js';

const DEFAULT_BATCHES_AT_ONCE = 4;

/** The option on a route, with the function that calls the handler for a whole batch. */
export type Batching = BatchOptions & Pick<BatcherOptions, 'handle'>;

/** The handler option `batch`. */
export class BatchFeature implements Feature {
  constructor(private readonly context: Context) {}

  consumersReady(handlers: readonly ReadyHandler[]): void {
    refuseMaxDeliver(handlers, 'batch');
  }

  pipeline({ label, options }: Route<{ batch?: Batching | undefined }>): PipelinePart | undefined {
    const { batch, concurrency = DEFAULT_BATCHES_AT_ONCE, timeout } = options;
    if (!batch) return undefined;
    const batcher = new Batcher({
      ...batch,
      concurrency,
      wait: toMillis(batch.wait),
      // The timeout covers the handler call, and not the wait for the batch to fill.
      timeout: timeout === undefined ? undefined : toMillis(timeout),
      clock: this.context.clock,
      draining: this.context.shutdown.draining,
      onTimeout: (messages, after) => logTimeout(this.context, label, messages, after),
    });
    return { handle: (held) => batcher.add(held), concurrency: batch.size * concurrency, prefetch: 0 };
  }
}
