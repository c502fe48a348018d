import type { StreamState } from '../../broker/broker.js';
import { covers } from '../../util/subject.js';
import type { Context } from '../context.js';
import { pullConsumerNeed } from '../needs/consumer-needs.js';
import { onConsumer } from '../needs/grants.js';
import type { Needs } from '../needs/needs.js';
import { applyConsumer, type ConsumerPlan, filtersOf } from '../topology/consumers.js';
import { checkPermissions, pullSubjects } from '../topology/permissions.js';
import type { ConsumerKind, PlacedRoute, ProvisionedHandler } from './consumer-kind.js';
import type { Route } from './route.js';
import type { Started } from './runner.js';
import type { Provisioned } from './supervisor.js';
import type { Workers } from './workers.js';

/** The default kind: one durable consumer, whose messages all instances share, as in a consumer group. */
export class SharedKind implements ConsumerKind {
  readonly name = 'shared';

  constructor(
    private readonly context: Context,
    private readonly workers: Workers,
  ) {}

  claims(): boolean {
    return true;
  }

  async provision(route: Route, stream: StreamState, refuseReplay: () => Promise<void>): Promise<ProvisionedHandler> {
    const provisioned = await provisionSharedConsumer(this.context, route, stream, refuseReplay);
    return { state: provisioned.state, start: () => this.start(route, provisioned) };
  }

  private start(route: Route, provisioned: Provisioned): Started {
    const supervisor = this.workers.supervise(provisioned);
    const work = this.workers.workOf(route, supervisor);
    const worker = this.workers.start(supervisor, work);
    return { runners: [worker], redriveWork: () => ({ ...work, scheduler: worker.scheduler }) };
  }
}

/** Returns the plan of the route's consumer on the user's stream. */
export function planOf(
  { settings }: Context,
  { consumer, label, options, pattern }: Route,
  stream: string,
): ConsumerPlan {
  return { label, options, stream, service: settings.service, name: consumer, filter: pattern.filter };
}

/** Describes a handler's one durable consumer on the user's stream. */
export function sharedConsumerNeeds(
  context: Context,
  { route, stream: { config } }: PlacedRoute,
  plan = planOf(context, route, config.name),
): Partial<Needs> {
  const access = { worker: ['inspect', 'pull'], operator: ['inspect', 'pause', 'reset', 'nak'] } as const;
  return {
    consumers: [{ ...pullConsumerNeed(context.broker, plan, config, route.label), handler: route.consumer }],
    grants: onConsumer(config.name, plan.name, {
      ...access,
      'provisioning worker': route.options.bind ? [] : ['manage'],
    }),
  };
}

/** Finds, creates or updates the route's durable consumer on the user's stream. */
export async function provisionSharedConsumer(
  context: Context,
  route: Route,
  { config, created }: StreamState,
  refuseReplay: () => Promise<void>,
): Promise<Provisioned> {
  const { broker, notifier, settings } = context;
  const { consumer, label, options, pattern } = route;
  const stream = config.name;
  const plan = planOf(context, route, stream);
  await checkPermissions(broker, label, pullSubjects(stream, consumer));
  const state = await applyConsumer(broker, plan, refuseReplay);
  const delivered = filtersOf(state.config).flatMap((filter) => (filter === '>' ? (config.subjects ?? []) : filter));
  if (!delivered.every((filter) => covers(pattern.filter, filter))) {
    const fate = options.bind
      ? 'will fail'
      : "are left for a newer version; if none is coming, edit the consumer's filter";
    notifier.log(
      'warn',
      `${label}: its consumer delivers ${delivered.join(', ')}. Messages outside ${pattern.filter} ${fate}.`,
    );
  }
  const streamConfig = route.ownStream ? config : settings.streams.find(({ name }) => name === stream);
  return { plan, state, streamConfig, streamCreated: created, isResettable: true };
}
