import type { Context } from '../../core/context.js';
import { refuseIfAny } from '../../core/errors.js';
import type { ProgressTracker } from '../../core/progress/tracker.js';
import type { Located, ReadyHandler } from '../../core/runtime/consumer-kind.js';
import type { Feature, FeatureGauge, HealthCheck, PipelinePart, StatusPart } from '../../core/runtime/feature.js';
import { hasMaxDeliver } from '../../core/runtime/max-deliver.js';
import type { ControlStore } from '../../core/storage/control-store.js';
import { CircuitBreaker, durationSince } from './breaker.js';
import { type BreakerRoute, settingsOf } from './options.js';
import { breakerStatus } from './status.js';

/** The handler option `circuitBreaker`. */
export class CircuitBreakerFeature implements Feature {
  readonly gauges: readonly FeatureGauge[] = [
    {
      name: 'circuit_breaker.open',
      description: "1 while the handler's circuit breaker is open in this process, and otherwise 0",
      unit: '{breaker}',
      read: () =>
        Promise.resolve(Array.from(this.breakers, ([consumer, { outage }]) => ({ consumer, value: outage ? 1 : 0 }))),
    },
  ];
  readonly healthCheck: HealthCheck = {
    what: 'The circuit breakers',
    run: (found) => Promise.resolve(void found.warnings.push(...this.warnings())),
  };
  /** By consumer. A handler's redriven dead letters share its breaker. */
  private readonly breakers = new Map<string, CircuitBreaker>();

  constructor(
    private readonly context: Context,
    private readonly parts: { control: ControlStore; progress: ProgressTracker },
  ) {}

  prepare(routes: readonly BreakerRoute[]): Promise<void> {
    const { progress } = this.parts;
    for (const route of routes) {
      const settings = settingsOf(route);
      if (!settings) continue;
      this.breakers.set(route.consumer, new CircuitBreaker(this.context, progress, route, settings));
    }
    return Promise.resolve();
  }

  consumersReady(handlers: readonly ReadyHandler[]): void {
    refuseIfAny(handlers.flatMap((handler) => problemOf(handler) ?? []));
    for (const { route } of handlers) {
      if (settingsOf(route)) this.parts.control.annotateConsumer(route.consumer, { circuitBreaker: true });
    }
  }

  pipeline({ consumer }: BreakerRoute): PipelinePart | undefined {
    const breaker = this.breakers.get(consumer);
    if (!breaker) return undefined;
    const { gate } = breaker;
    return {
      steps: { circuitGate: gate, circuitBreaker: breaker },
      room: gate,
      handBackWaiting: (chosen) => gate.handBackWaiting(chosen),
    };
  }

  /** Other workers' breakers are known from their progress notes. */
  async handlerStatus({ consumer, circuitBreaker, states }: Located): Promise<StatusPart | undefined> {
    const { progress } = this.parts;
    const own = this.breakers.get(consumer);
    if (!own && !circuitBreaker) return undefined;
    const now = states[0]?.now ?? this.context.clock.now();
    const others = await progress.notesOfOthers(consumer, now);
    const open = [own?.outage, ...others.map(({ suspended }) => suspended)].filter((each) => each !== undefined);
    return { fields: { circuitBreaker: breakerStatus(open) } };
  }

  private warnings(): string[] {
    return [...this.breakers].flatMap(([consumer, { outage }]) => {
      if (!outage) return [];
      const duration = durationSince(outage.since, this.context.clock.now());
      return `The circuit breaker of consumer ${consumer} has been open for ${duration}. The last error: ${outage.error}`;
    });
  }
}

function problemOf(handler: ReadyHandler): string | undefined {
  const { route, kind, state } = handler;
  const settings = settingsOf(route);
  // The failed messages of partitions and of a staged table do not stay in a consumer's ack window.
  if (!settings || kind.isPartitioned || kind.name === 'staged') return undefined;
  const otherwise = 'or set `circuitBreaker: false` on this handler.';
  if (hasMaxDeliver(handler)) {
    return (
      `${route.label}: \`circuitBreaker\` hands messages back during an outage, which the bound consumer's ` +
      `\`max_deliver\` would count against them. Remove \`max_deliver\` from the consumer, ${otherwise}`
    );
  }
  const window = state.config.max_ack_pending!;
  if (window <= 0 || window > settings.failures) return undefined;
  return (
    `${route.label}: \`maxAckPending\` is ${window}, so after ${settings.failures} failed message(s) ` +
    `\`circuitBreaker\` could get no other message to probe with. Raise it above \`circuitBreaker.failures\`, ${otherwise}`
  );
}
