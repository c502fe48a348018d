import type { NewStream } from '../../broker/broker.js';
import { behind, onConsumer, onStream } from '../../core/needs/grants.js';
import type { ConsumerNeed, Needs } from '../../core/needs/needs.js';
import { apiOf } from '../../core/topology/sources.js';
import { DEFAULT_MAX_ACK_PENDING, sourcingConsumerChanges } from './consumer.js';
import type { Link } from './link.js';

/** Describes what one source of the stream `copy` needs on its origin. */
export function linkNeeds(link: Link, copy: NewStream): Partial<Needs> {
  const { source, wanted } = link;
  const api = apiOf(source);
  const inspect = ['inspect', 'listConsumers'] as const;
  const onOrigin = [
    ...onStream({ name: source.name }, { worker: inspect, operator: inspect }),
    // The server names a consumer that the source does not.
    ...onConsumer(source.name, wanted?.durable_name ?? '*', {
      worker: ['inspect'],
      operator: ['inspect', 'pause'],
      ...(wanted && { 'provisioning worker': ['manage'], 'provisioning operator': ['manage'] }),
    }),
  ];
  const consumer: ConsumerNeed | undefined = wanted && {
    stream: source.name,
    api,
    config: { ...wanted, max_ack_pending: wanted.max_ack_pending ?? DEFAULT_MAX_ACK_PENDING },
    purpose: `fills stream ${copy.name}`,
    differences: (present) => Promise.resolve(sourcingConsumerChanges(link, present)),
  };
  return {
    consumers: consumer ? [consumer] : [],
    grants: [...behind(api, onOrigin), ...onStream(copy, { worker: ['read'], operator: ['inspect', 'read'] })],
  };
}
