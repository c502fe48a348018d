import { randomBytes } from 'node:crypto';
import type { StreamState } from '../../broker/broker.js';
import { JetStreamConfigurationError } from '../../core/errors.js';
import type { AttemptRecords } from '../../core/retries/attempt-history.js';
import type { AttemptRecord } from '../../core/retries/attempt-store.js';
import { type ConsumerPlan, createConsumer } from '../../core/topology/consumers.js';
import { messageOf } from '../../util/error-text.js';
import { checkPermissions } from '../../core/runtime/permissions.js';
import type { Prepared } from '../../core/runtime/provisioning.js';
import type { Route } from '../../core/runtime/route.js';
import type { Services } from '../../core/runtime/services.js';
import { sharedWork } from '../../core/runtime/shared-work.js';
import { Supervisor } from '../../core/runtime/supervisor.js';
import { Worker } from '../../core/runtime/worker.js';

/** Gives this instance a consumer of its own, which begins now and ends with the instance. */
export async function provisionBroadcast(
  services: Services,
  route: Route,
  { config, created }: StreamState,
): Promise<Prepared> {
  const { broker, notifier, settings } = services;
  const { label, consumer, options, pattern } = route;
  const stream = config.name;
  if (config.retention === 'workqueue') {
    throw new JetStreamConfigurationError(
      `${label}: \`broadcast\` cannot read stream ${stream}, a work queue, which gives each message to one consumer only. ` +
        'Use a stream with limits retention.',
    );
  }
  const name = `${consumer}-${randomBytes(6).toString('hex')}`;
  const plan: ConsumerPlan = {
    label,
    options,
    stream,
    name,
    service: settings.service,
    filter: pattern.filter,
    broadcastOf: consumer,
  };
  await checkPermissions(services, label, [
    `$JS.API.CONSUMER.MSG.NEXT.${stream}.${name}`,
    `$JS.ACK.${stream}.${name}.0.0.0.0.0`,
  ]);
  const state = await createConsumer(broker, plan, 'new');
  const streamConfig = settings.streams.find((each) => each.name === stream);

  const remove = (): Promise<void> =>
    broker.deleteConsumer(stream, name).catch((cause: unknown) => {
      const error = new Error(`The consumer ${name} is left to expire: ${messageOf(cause)}.`, { cause });
      notifier.report(error, { source: 'shutdown', consumer });
    });
  const start: Prepared['start'] = () => {
    const supervisor = new Supervisor(services, { plan, state, streamConfig, streamCreated: created });
    const limits = { ackWait: supervisor.ackWait, maxDeliver: Infinity, attempts: inMemory(services) };
    return {
      runners: [
        new Worker(services, supervisor, { ...sharedWork(services, route, supervisor, limits), drained: remove }),
      ],
    };
  };
  return { stream, consumer, instance: name, kind: 'broadcast', keyLifetime: 0, start };
}

/** Each instance counts its own attempts, and they end with it. There are no more than its unsettled messages. */
function inMemory({ attempts }: Services): AttemptRecords {
  const records = new Map<number, AttemptRecord>();
  return {
    describe: (error) => attempts.describe(error),
    read: ({ sequence }) =>
      Promise.resolve(records.get(sequence)).then((record) => record && { record, revision: sequence }),
    write: ({ sequence }, record) => Promise.resolve(records.set(sequence, record)).then(() => sequence),
    remove: (sequence) => Promise.resolve(void records.delete(sequence)),
  };
}
