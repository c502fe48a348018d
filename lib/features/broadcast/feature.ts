import { randomBytes } from 'node:crypto';
import type { ConsumerState, StreamState } from '../../broker/broker.js';
import type { Context } from '../../core/context.js';
import { JetStreamConfigurationError } from '../../core/errors.js';
import { pullConsumerNeed } from '../../core/needs/consumer-needs.js';
import { onConsumer } from '../../core/needs/grants.js';
import type { Needs, StreamOutline } from '../../core/needs/needs.js';
import type { AttemptRecords } from '../../core/retries/attempt-history.js';
import { type AttemptRecord, describeWithin } from '../../core/retries/attempt-store.js';
import type { ConsumerKind, PlacedRoute, ProvisionedHandler } from '../../core/runtime/consumer-kind.js';
import type { Feature } from '../../core/runtime/feature.js';
import type { Route } from '../../core/runtime/route.js';
import type { Started } from '../../core/runtime/runner.js';
import { planOf } from '../../core/runtime/shared-kind.js';
import type { Provisioned } from '../../core/runtime/supervisor.js';
import type { Workers } from '../../core/runtime/workers.js';
import type { ConsumerRecord } from '../../core/storage/control-store.js';
import { type ConsumerPlan, consumersOn, createConsumer, ownConsumer } from '../../core/topology/consumers.js';
import { BROADCAST_METADATA } from '../../core/topology/names.js';
import { checkPermissions, pullSubjects } from '../../core/topology/permissions.js';
import { messageOf } from '../../util/error-text.js';

/** The handler option `broadcast`. */
export function broadcastFeature(context: Context, workers: Workers): Feature {
  const kind = new BroadcastKind(context, workers);
  return { kind, discardUnstarted: () => kind.discardUnstarted() };
}

/** Creates one consumer for each instance. It starts at the end of the stream, and is deleted at shutdown. */
class BroadcastKind implements ConsumerKind {
  readonly name = 'broadcast';
  readonly isPerInstance = true;
  /** The suffix of this process's consumers. It is chosen once, so that a repeated set-up finds the same consumer. */
  private readonly instance = randomBytes(6).toString('hex');
  /** The consumers that may exist although their handler has not started. */
  private readonly unstarted = new Map<Route, { plan: ConsumerPlan; creating: Promise<unknown> }>();

  constructor(
    private readonly context: Context,
    private readonly workers: Workers,
  ) {}

  claims({ options }: Route<{ broadcast?: boolean }>): boolean {
    return options.broadcast === true;
  }

  needs({ route, stream: { config } }: PlacedRoute): Partial<Needs> {
    return {
      consumers: [pullConsumerNeed(this.context.broker, this.newPlan(route, config.name), config, route.label)],
      // Each instance chooses its consumer's name, so the permissions cannot name it.
      grants: onConsumer(config.name, '*', { worker: ['inspect', 'pull', 'manage', 'delete'] }),
    };
  }

  check({ label }: Route, { config }: StreamOutline): void {
    if (config.retention !== 'workqueue') return;
    throw new JetStreamConfigurationError(
      `${label}: \`broadcast\` cannot read stream ${config.name}, a work queue, which gives each message to one consumer only. ` +
        'Use a stream with limits retention.',
    );
  }

  async provision(route: Route, { config, created }: StreamState): Promise<ProvisionedHandler> {
    const { broker, settings, shutdown } = this.context;
    const { streams } = settings;
    const plan = this.newPlan(route, config.name);
    const { label, name, stream } = plan;
    await checkPermissions(broker, label, pullSubjects(stream, name));
    // A consumer that is created after `discardUnstarted` would be left behind.
    if (settings.connect === 'background') shutdown.draining.throwIfAborted();
    const creating = createConsumer(broker, plan, 'new');
    this.unstarted.set(route, { plan, creating });
    const state = await creating;
    const provisioned = {
      plan,
      state,
      streamConfig: streams.find((each) => each.name === stream),
      streamCreated: created,
    };
    return { state, record: { instance: name }, start: () => this.start(route, provisioned) };
  }

  async discardUnstarted(): Promise<void> {
    const discards = [...this.unstarted].map(async ([{ consumer }, { plan, creating }]) => {
      // Start-up reports a failed creation. The consumer may still exist, from an earlier try or after a lost answer.
      await Promise.allSettled([creating]);
      await this.deleteConsumer(plan, consumer);
    });
    await Promise.all(discards);
  }

  /** Returns this process's own consumer if it runs the handler, and otherwise the consumers of all instances. */
  async locate(record: ConsumerRecord): Promise<ConsumerState[]> {
    const { broker } = this.context;
    if (record.instance) return ownConsumer(broker, record);
    const isOwn = (config: ConsumerState['config']): boolean =>
      config.metadata?.[BROADCAST_METADATA] === record.consumer;
    const all = await consumersOn(broker, record.stream, ({ config }) => !config || isOwn(config));
    return all.filter(({ config }) => isOwn(config));
  }

  whyNotOperable(consumer: string): string {
    return `${consumer} is a \`broadcast\`, whose consumers come and go with its instances. It cannot be redriven, reset or paused.`;
  }

  private newPlan(route: Route, stream: string): ConsumerPlan {
    const name = `${route.consumer}-${this.instance}`;
    return { ...planOf(this.context, route, stream), name, instanceOf: route.consumer };
  }

  private start(route: Route, provisioned: Provisioned): Started {
    const { workers } = this;
    this.unstarted.delete(route);
    const supervisor = workers.supervise(provisioned);
    const { ackWait, maxAckPending } = supervisor;
    const limits = { ackWait, maxAckPending, maxDeliver: Infinity, attempts: this.attemptsInMemory() };
    const drained = (): Promise<void> => this.deleteConsumer(provisioned.plan, route.consumer);
    return { runners: [workers.start(supervisor, { ...workers.workOf(route, supervisor, limits), drained })] };
  }

  private async deleteConsumer({ stream, name }: ConsumerPlan, consumer: string): Promise<void> {
    try {
      await this.context.broker.deleteConsumer(stream, name);
    } catch (cause) {
      const error = new Error(`The consumer ${name} is left to expire: ${messageOf(cause)}.`, { cause });
      this.context.notifier.report(error, { source: 'shutdown', consumer });
    }
  }

  /**
   * Returns a store in memory, as each instance counts its own attempts. It has at most one record per unsettled
   * message.
   */
  private attemptsInMemory(): AttemptRecords {
    const records = new Map<number, AttemptRecord>();
    return {
      describe: (error) => describeWithin(this.context.broker.maxPayload, error),
      read: ({ sequence }) =>
        Promise.resolve(records.get(sequence)).then((record) => record && { record, revision: sequence }),
      write: ({ sequence }, record) => Promise.resolve(records.set(sequence, record)).then(() => sequence),
      remove: (sequence) => {
        records.delete(sequence);
        return Promise.resolve();
      },
    };
  }
}
