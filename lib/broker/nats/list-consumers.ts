import type { ConsumerInfo } from '@nats-io/jetstream';
import { BrokerError, type IsNeeded } from '../broker.js';
import type { JetStreamApi } from './api.js';

interface Page {
  readonly total: number;
  readonly consumers: ConsumerInfo[] | null;
  /** The consumers that exist, but whose state the server could not get. */
  readonly missing?: string[];
  /** The reasons, for those missing consumers that this server version cannot run. */
  readonly offline?: Record<string, string>;
}

/**
 * Lists the consumers that answered, and fails if a needed one did not. The client's own list drops `missing`, and
 * loses its place in the pages when there are any.
 */
export async function listConsumers(api: JetStreamApi, stream: string, isNeeded: IsNeeded): Promise<ConsumerInfo[]> {
  const found: ConsumerInfo[] = [];
  for (let offset = 0; ;) {
    const page = await api.request<Page>(`$JS.API.CONSUMER.LIST.${stream}`, JSON.stringify({ offset }));
    const { total, missing = [], offline } = page;
    const listed = page.consumers ?? [];
    // If all of a consumer's servers are down, the list has a stand-in with its configuration, no name, and zeros.
    const answered = listed.filter(({ name }) => name && !missing.includes(name));
    for (const name of missing) {
      const standIn = listed.find(({ config }) => (config.name || config.durable_name) === name);
      if (!isNeeded({ name, config: standIn?.config })) continue;
      const reason = offline?.[name] ? ` (${offline[name]})` : '';
      throw new BrokerError('unavailable', `the consumer ${name} of stream ${stream} is offline${reason}`);
    }
    found.push(...answered);
    const count = answered.length + missing.length;
    offset += count;
    if (count === 0 || offset >= total) return found;
  }
}
