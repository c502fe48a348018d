import type { ConsumerInfo } from '@nats-io/jetstream';
import type { NewConsumer } from '../broker.js';
import type { JetStreamApi } from './api.js';

/** Creates a consumer. The permission for `CONSUMER.CREATE` is enough, even with several filters. */
export async function createConsumer(api: JetStreamApi, stream: string, config: NewConsumer): Promise<ConsumerInfo> {
  if (await suitsClient(api, stream, config)) return api.manage(({ consumers }) => consumers.add(stream, config));
  return save(api, stream, 'create', config);
}

/** Changes the given fields of a consumer, with the same permission as `createConsumer`. */
export async function updateConsumer(api: JetStreamApi, stream: string, changes: NewConsumer): Promise<ConsumerInfo> {
  const name = changes.durable_name;
  if (await suitsClient(api, stream, changes)) {
    return api.manage(({ consumers }) => consumers.update(stream, name, changes));
  }
  const { config } = await api.inspect(({ consumers }) => consumers.info(stream, name));
  return save(api, stream, 'update', { ...config, ...changes });
}

/**
 * Returns true if the client can send this configuration. With several filters it uses `CONSUMER.DURABLE.CREATE`. That
 * subject is still preferred where it is granted, because such a user's `CONSUMER.CREATE` may be limited to one filter.
 */
async function suitsClient(api: JetStreamApi, stream: string, config: NewConsumer): Promise<boolean> {
  return !config.filter_subjects || api.mayPublish(`$JS.API.CONSUMER.DURABLE.CREATE.${stream}.${config.durable_name}`);
}

function save(
  api: JetStreamApi,
  stream: string,
  action: 'create' | 'update',
  config: NewConsumer,
): Promise<ConsumerInfo> {
  const request = JSON.stringify({ stream_name: stream, action, config });
  return api.request(`$JS.API.CONSUMER.CREATE.${stream}.${config.durable_name}`, request);
}
