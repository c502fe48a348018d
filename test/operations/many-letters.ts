import { NonRetryableError } from 'nest-jetstream';
import type { Broker, MessageQuery } from '../../lib/broker/broker';
import { type App, handler, startApp } from '../support/app';
import type { Nats } from '../support/nats-server';
import { range, until } from '../support/wait';

export const consumer = 'run';

export interface Store {
  count: number;
  /** With this many keys the handler is ordered, and its dead letters are those of parked keys. */
  keys?: number | undefined;
  bytes?: number;
  /** For one key: job `n` has the version `n + 1`. */
  versioned?: boolean;
}

/** Fails the jobs 0 to `count - 1` in a real handler, which is then stopped. `startMended` starts one that works. */
export async function failJobs(nats: Nats, { count, keys, bytes = 0, versioned = false }: Store, replicas = 1) {
  const streams = [{ name: 'JOBS', subjects: ['jobs.>'], num_replicas: replicas }];
  const options = { durable: consumer, ...(keys && { ordered: { key: 'key', partitions: 1, versioned } }) };
  const start = (run: (job: { n: number }) => unknown, more = {}) =>
    startApp(nats, { streams, controllers: [handler('jobs.{key}', { ...options, ...more }, run)] });
  const broken = await start(() => Promise.reject(new NonRetryableError('broken')));
  const padding = 'x'.repeat(bytes);
  await broken.publisher.publishMany(
    range(count).map((n) => ({
      subject: `jobs.k${n % (keys ?? 2)}`,
      data: { n, padding },
      ...(versioned && { version: n + 1 }),
    })),
  );
  const stream = keys ? 'njs1-backlog-shop' : 'njs1-dead-shop';
  const left = async () => (await nats.jsm.streams.info(stream)).state.messages;
  await until(async () => (await left()) === count, 60_000);
  await broken.app.close();

  const runs: number[] = [];
  const startMended = (more = {}) => start(({ n }) => runs.push(n), more);
  const startOperator = (server: { url: string } = nats) => startApp(server, { streams: [] });
  return { stream, left, runs, startMended, startOperator };
}

export const brokerOf = ({ app }: Pick<App, 'app'>): Broker => app.get(Symbol.for('nest-jetstream.broker'));

/** Counts what an application asks of the server from now on. */
export function measure(operator: Pick<App, 'app'>) {
  const broker = brokerOf(operator);
  const cost = {
    requests: 0,
    /** The longest chain of requests in which each was sent after the answer to the one before. */
    roundTrips: 0,
    /** Reads for which the server has to search by a wildcard, which takes longer in a longer stream. */
    searches: 0,
  };
  for (const method of ['read', 'publish', 'remove'] as const) {
    const call = broker[method].bind(broker) as (...args: unknown[]) => Promise<never>;
    broker[method] = async (...args: unknown[]) => {
      const trip = cost.roundTrips + 1;
      cost.requests++;
      if (method === 'read' && isSearch(args[1] as MessageQuery)) cost.searches++;
      const answer = await call(...args);
      cost.roundTrips = Math.max(cost.roundTrips, trip);
      return answer;
    };
  }
  return cost;
}

function isSearch(query: MessageQuery) {
  return 'next_by_subj' in query && /\.[*>]/.test(query.next_by_subj);
}
