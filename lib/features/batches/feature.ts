import type { Context } from '../../core/context.js';
import type { ReadyHandler } from '../../core/runtime/consumer-kind.js';
import type { Feature, PipelinePart } from '../../core/runtime/feature.js';
import { refuseMaxDeliver } from '../../core/runtime/max-deliver.js';
import type { Route } from '../../core/runtime/route.js';
import { toMillis } from '../../util/duration.js';
import { Batcher, type BatcherOptions } from './batcher.js';
import { type BatchRoute, callBatch, isBatched, resultsOf } from './call.js';
import { DEFAULT_BATCHES_AT_ONCE } from './options.js';

/** The handler option `batch`. */
export class BatchFeature implements Feature {
  constructor(private readonly context: Context) {}

  consumersReady(handlers: readonly ReadyHandler[]): void {
    refuseMaxDeliver(handlers, 'batch');
  }

  /** A transactional handler is left out, because its inbox runs its batches. */
  pipeline(route: Route<{ transactional?: unknown }>): PipelinePart | undefined {
    if (!isBatched(route) || route.options.transactional) return undefined;
    return batchPipeline(this.context, route, async (messages) => {
      const { ending, verdicts } = await callBatch(this.context, route, messages);
      return resultsOf(messages, ending, verdicts);
    });
  }
}

/** Returns the part of a pipeline that collects a handler's messages, and passes each batch to `attempt`. */
export function batchPipeline(
  { clock, shutdown }: Context,
  { options }: BatchRoute,
  attempt: BatcherOptions['attempt'],
): PipelinePart {
  const { batch, concurrency = DEFAULT_BATCHES_AT_ONCE } = options;
  const { size } = batch;
  const wait = toMillis(batch.wait);
  const batcher = new Batcher({ size, wait, concurrency, clock, draining: shutdown.draining, attempt });
  return {
    handle: (held) => batcher.add(held),
    outOfBytes: (messages) => batcher.stopWaiting(messages),
    concurrency: size * concurrency,
    prefetch: 0,
  };
}
