import type { Context } from '../../core/context.js';
import type { AttemptStore } from '../../core/retries/attempt-store.js';
import type { Needs } from '../../core/needs/needs.js';
import type { PlacedRoute, ReadyHandler } from '../../core/runtime/consumer-kind.js';
import type { BackgroundService, Feature, HealthCheck, PipelinePart } from '../../core/runtime/feature.js';
import { hasMaxDeliver } from '../../core/runtime/max-deliver.js';
import type { Started } from '../../core/runtime/runner.js';
import type { Provisioned } from '../../core/runtime/supervisor.js';
import type { Workers } from '../../core/runtime/workers.js';
import { setUpEach } from '../../core/topology/step.js';
import { advisoryWork, provisionAdvisories } from './advisories.js';
import type { DeadLetterContext } from './context.js';
import { deadLetterNeeds } from './needs.js';
import type { DeadLetterLimits } from './options.js';
import { DeadLetterQueue } from './queue.js';
import { RedriveStore } from './redrive-store.js';
import { type RedriveHost, RedriveWatch } from './redrives.js';
import { DeadLetterStore } from './store.js';

/** The dead-letter queue, and redrives from it. Every handler has it. */
export class DeadLetterFeature implements Feature {
  readonly queue: DeadLetterQueue;
  readonly redrives: RedriveStore;
  readonly healthCheck: HealthCheck = {
    what: 'The dead letters',
    run: async (found) => {
      if (this.hasHandlers) found.warnings.push(...(await this.queue.store.status()).problems);
    },
  };
  private readonly context: DeadLetterContext;
  private hasHandlers = false;
  /** The consumers of the server's `max_deliver` advisories, by their handler's consumer. */
  private readonly advisories = new Map<string, Provisioned>();

  constructor(
    context: Context,
    private readonly host: RedriveHost,
    workers: Workers,
    attempts: AttemptStore,
    private readonly limits: DeadLetterLimits | undefined,
  ) {
    const { broker, clock, settings } = context;
    this.queue = new DeadLetterQueue(context, new DeadLetterStore(broker, clock, settings.service));
    this.redrives = new RedriveStore(broker, settings.service);
    this.context = { ...context, queue: this.queue, redrives: this.redrives, attempts, workers };
  }

  needs(handlers: readonly PlacedRoute[], others: Needs): Promise<Partial<Needs>[]> {
    return deadLetterNeeds(this.context, this.limits, handlers, others);
  }

  async consumersReady(handlers: readonly ReadyHandler[]): Promise<void> {
    for (const { route } of handlers) this.queue.labels.set(route.consumer, route.label);
    await setUpEach(this.context.clock, handlers.filter(hasMaxDeliver), async ({ route, state, stream }) => {
      this.advisories.set(route.consumer, await provisionAdvisories(this.context, route.label, state, stream.config));
    });
    this.hasHandlers = true;
  }

  pipeline(): PipelinePart {
    return { steps: { deadLetter: this.queue.step } };
  }

  start(handlers: readonly (ReadyHandler & Started)[]): BackgroundService[] {
    const { context, host } = this;
    for (const advisories of handlers.flatMap(({ route }) => this.advisories.get(route.consumer) ?? [])) {
      host.addRunner(context.workers.start(context.workers.supervise(advisories), advisoryWork(context)));
    }
    const redrivable = handlers.flatMap(({ route, redriveWork }) =>
      redriveWork ? [[route.consumer, redriveWork] as const] : [],
    );
    return redrivable.length > 0 ? [new RedriveWatch(context, new Map(redrivable), host)] : [];
  }
}
