import type { Broker, ConsumerState } from '../broker/broker.js';
import type { Services } from '../core/runtime/services.js';
import type { ConsumerRecord } from '../core/storage/control-store.js';
import { BROADCAST_METADATA, orderStream } from '../core/topology/names.js';
import { isAtLeast } from '../core/topology/server-version.js';
import { show } from '../util/text.js';
import { JetStreamAdminError } from '../core/errors.js';

/** A handler as the server knows it. */
export interface Located extends ConsumerRecord {
  /** Its consumer, or its partitions' consumers. None if they are gone. */
  readonly states: ConsumerState[];
}

/** None if the stream does not exist. */
export async function consumersOn(broker: Broker, stream: string): Promise<ConsumerState[]> {
  return (await broker.stream(stream)) ? broker.consumers(stream) : [];
}

export async function locate({ broker, settings }: Services, record: ConsumerRecord): Promise<Located> {
  if (record.kind === 'broadcast' && !record.instance) {
    const all = await consumersOn(broker, record.stream);
    return { ...record, states: all.filter(({ config }) => config.metadata?.[BROADCAST_METADATA] === record.consumer) };
  }
  if (record.kind !== 'ordered' || record.copy === false) {
    const state = await broker.consumer(record.stream, record.instance ?? record.consumer);
    return { ...record, states: state ? [state] : [] };
  }
  const partitions = orderStream(settings.service, record.consumer);
  return { ...record, states: await consumersOn(broker, partitions) };
}

/** @throws JetStreamAdminError unless the service has, or had, a handler with that consumer. */
export async function recordOf({ control, settings }: Services, consumer: string): Promise<ConsumerRecord> {
  const record = await control.consumer(consumer);
  if (record) return record;
  const names = (await control.allConsumers()).map((each) => each.consumer).sort();
  const known = names.length > 0 ? `It has ${names.join(', ')}.` : 'It has never started with a handler.';
  throw new JetStreamAdminError(
    'not-found',
    `The service ${settings.service} has no consumer ${show(consumer)}. ${known}`,
  );
}

/** @throws JetStreamAdminError unless the consumer exists, and is one that an operator can act on. */
export async function findConsumer(services: Services, consumer: string): Promise<Located> {
  const located = await locate(services, await recordOf(services, consumer));
  if (located.kind === 'broadcast') {
    const message = `${consumer} is a \`broadcast\`, whose consumers come and go with its instances. It cannot be redriven, reset or paused.`;
    throw new JetStreamAdminError('unsupported', message);
  }
  if (located.states.length > 0) return located;
  throw new JetStreamAdminError(
    'not-found',
    `The consumer ${consumer} has been deleted. Start its handler to make it again.`,
  );
}

export function needServer({ broker }: Services, version: string, operation: string): void {
  if (isAtLeast(broker.serverVersion, version)) return;
  const message = `${operation} needs nats-server ${version} or later, but this one is ${broker.serverVersion}.`;
  throw new JetStreamAdminError('unsupported', message);
}

export async function pauseConsumer(services: Services, consumer: string, paused: boolean): Promise<void> {
  const { broker, redrives } = services;
  const { states } = await findConsumer(services, consumer);
  const redriving = await broker.consumer(redrives.box.stream.name, consumer);
  for (const { stream, name } of redriving ? [...states, redriving] : states) {
    await broker.pauseConsumer(stream, name, paused);
  }
}
