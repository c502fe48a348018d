import type { Context } from '../../core/context.js';
import type { ReadyHandler } from '../../core/runtime/consumer-kind.js';
import type { Feature, PipelinePart } from '../../core/runtime/feature.js';
import { refuseMaxDeliver } from '../../core/runtime/max-deliver.js';
import type { Route } from '../../core/runtime/route.js';
import type { ControlStore } from '../../core/storage/control-store.js';
import { toMillis } from '../../util/duration.js';
import type { RateLimitOptions } from './options.js';
import { RateLimit } from './rate-limit.js';
import { RateStore } from './store.js';

/** The handler option `rateLimit`. */
export class RateLimitFeature implements Feature {
  private readonly store: RateStore;

  constructor(
    private readonly context: Context,
    control: ControlStore,
  ) {
    this.store = new RateStore(control);
  }

  consumersReady(handlers: readonly ReadyHandler[]): void {
    refuseMaxDeliver(handlers, 'rateLimit');
  }

  pipeline({ consumer, options }: Route<{ rateLimit?: RateLimitOptions | false }>): PipelinePart | undefined {
    if (!options.rateLimit) return undefined;
    const { clock, notifier, shutdown } = this.context;
    const rate = { max: options.rateLimit.max, per: toMillis(options.rateLimit.per) };
    const limit = new RateLimit({
      max: rate.max,
      clock,
      draining: shutdown.draining,
      take: (wanted) => this.store.take(consumer, rate, wanted),
      onError: (error) => notifier.report(error, { source: 'rate-limit', consumer }),
    });
    return {
      steps: { rateLimitWait: limit, rateLimitCharge: limit.charge },
      prefetch: 0,
      room: {
        demand: (_held, requested) => limit.room(requested),
        onGrowth: (wake) => limit.onRoom.push(wake),
      },
    };
  }
}
