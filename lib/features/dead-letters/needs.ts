import { pullConsumerNeed } from '../../core/needs/consumer-needs.js';
import { onConsumer, onStream } from '../../core/needs/grants.js';
import type { ConsumerNeed, Needs } from '../../core/needs/needs.js';
import { ownStreamNeeds } from '../../core/needs/own-stream-needs.js';
import type { PlacedRoute } from '../../core/runtime/consumer-kind.js';
import { advisoryName, redriveNudgeSubject } from '../../core/topology/names.js';
import { planAdvisories } from './advisories.js';
import type { DeadLetterContext } from './context.js';
import type { DeadLetterLimits } from './options.js';

/** Describes the dead-letter queue, the way back from it, and the advisories of bound consumers. */
export async function deadLetterNeeds(
  context: DeadLetterContext,
  limits: DeadLetterLimits | undefined,
  handlers: readonly PlacedRoute[],
  others: Needs,
): Promise<Partial<Needs>[]> {
  if (handlers.length === 0) return [];
  const served = handlers.map(({ stream }) => stream.config);
  const use = context.queue.store.use(handlers[0]!.route.consumer, limits);
  const bound = handlers.filter(({ route }) => route.options.bind);
  return [
    ownStreamNeeds(context.settings.internalStreams, use, served),
    ...redriveNeeds(context, handlers, others),
    ...(await Promise.all(bound.map((handler) => advisoryNeeds(context, handler)))),
  ];
}

function redriveNeeds(
  { broker, redrives, settings }: DeadLetterContext,
  handlers: readonly PlacedRoute[],
  others: Needs,
): Partial<Needs>[] {
  const { base } = redrives.box.stream;
  const redrivable = handlers.filter(({ kind }) => !kind.isPerInstance);
  // `status` looks for the stream even in a service that has none.
  if (redrivable.length === 0) return [{ grants: onStream(base, { worker: ['inspect'], operator: ['inspect'] }) }];
  const consumers = redrivable.map(({ route, bound }): ConsumerNeed => {
    const main = bound ?? others.consumers.find(({ handler }) => handler === route.consumer)!;
    const plan = redrives.plan(route.consumer, main.config);
    return { ...pullConsumerNeed(broker, plan, base, `redrives to ${route.label}`), isOnDemand: true };
  });
  const nudge = [redriveNudgeSubject(settings.service)];
  const grants = [
    ...onConsumer(base.name, '*', {
      worker: ['inspect', 'pull'],
      operator: ['inspect', 'pause', 'nak'],
      'provisioning operator': ['manage'],
    }),
    { role: 'worker', publish: nudge, subscribe: nudge } as const,
    { role: 'operator', publish: nudge } as const,
  ];
  const served = handlers.map(({ stream }) => stream.config);
  return [ownStreamNeeds(settings.internalStreams, redrives.use, served), { consumers, grants }];
}

/** With no server, `max_deliver` is unknown. The permissions are then granted in any case. */
async function advisoryNeeds(
  context: DeadLetterContext,
  { route, stream, bound }: PlacedRoute,
): Promise<Partial<Needs>> {
  const name = advisoryName(stream.config.name, route.consumer);
  const planned =
    bound && bound.config.max_deliver! > 0 && (await planAdvisories(context, route.label, bound, stream.config));
  const holder = { name: planned ? planned.plan.stream : name };
  const grants = [
    ...onStream(holder, { worker: ['inspect'], 'provisioning worker': ['manage'] }),
    ...onConsumer(holder.name, name, { worker: ['inspect', 'pull'], 'provisioning worker': ['manage'] }),
  ];
  if (!planned) return { grants };
  const consumer = pullConsumerNeed(context.broker, planned.plan, holder, `advisories of ${route.label}`);
  return { streams: planned.need ? [planned.need] : [], consumers: [consumer], grants };
}
