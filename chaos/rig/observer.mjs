import { jetstream, jetstreamManager } from '@nats-io/jetstream';
import { connect } from '@nats-io/transport-node';
import { NestFactory } from '@nestjs/core';
import { JetStreamAdmin } from 'nest-jetstream';
import pg from 'pg';
import { serviceModule } from '../app/service.mjs';
import { eventually } from '../wait.mjs';
import { REPLICAS } from './cluster.mjs';

export const OBSERVER = 'observer';
/** In nanoseconds. */
const SOURCE_HEARTBEAT = 1e9;

/** The driver's own view of the servers, past the proxy. */
export class Observer {
  async open(servers, database) {
    const urls = servers.map(({ url }) => url);
    const options = { servers: urls, name: OBSERVER, maxReconnectAttempts: -1, reconnectTimeWait: 100 };
    this.nc = await eventually('a connection', () => connect(options));
    this.jsm = await jetstreamManager(this.nc, { checkAPI: false, timeout: 2000 });
    await eventually('the cluster to form', () => this.jsm.streams.add({ name: 'FORMED', num_replicas: REPLICAS }));
    this.pool = new pg.Pool({ connectionString: database.url }).on('error', () => {});
    await this.pool.query('create table effects (id bigserial primary key, n int not null, run text not null)');
    const config = { name: OBSERVER, servers: urls };
    const module = serviceModule(config, { pool: this.pool, consume: false, onError: () => {} });
    this.app = await NestFactory.createApplicationContext(module, { logger: false, abortOnError: false });
    this.admin = this.app.get(JetStreamAdmin);
  }

  async close() {
    await this.app?.close();
    await this.nc?.close();
    await this.pool?.end();
  }

  /** The names of all that has a leader, as the API's subjects have them. */
  async groups() {
    const streams = (await all(this.jsm.streams.names())).filter((name) => name !== 'FORMED').sort();
    const consumers = await Promise.all(streams.map((stream) => this.#durables(stream)));
    return { STREAM: streams, CONSUMER: consumers.flat().map((each) => `${each.stream_name}.${each.name}`) };
  }

  /** What is left to do, in words. */
  async backlog() {
    const { consumers, problems, inbox, outbox } = await this.admin.status();
    const counts = consumers.flatMap(({ consumer, lag, unsettled, redriving, ordered }) =>
      Object.entries({ lag, unsettled, redriving, waitingKeys: ordered?.waitingKeys }).map(([field, count]) => [
        `${consumer} ${field}`,
        count,
      ]),
    );
    counts.push(['inbox', inbox.backlog], ['outbox', outbox.backlog]);
    const left = counts.filter(([, count]) => count > 0).map(([what, count]) => `${what} ${count}`);
    return [...left, ...problems, ...consumers.flatMap((consumer) => consumer.problems), ...(await this.#idleCopies())];
  }

  /** A copy that hears nothing from its origin does not know its lag. */
  async #idleCopies() {
    const isIdle = ({ active }) => active < 0 || active > 2 * SOURCE_HEARTBEAT;
    const copies = (await all(this.jsm.streams.list())).filter(({ sources }) => sources?.some(isIdle));
    return copies.map(({ config }) => `${config.name} is not being copied to`);
  }

  /** What the servers and the database hold. */
  async state() {
    return {
      replicas: await eventually('the streams', () => this.#replicas()),
      stored: await eventually('the jobs', () => this.#messages('JOBS')),
      sent: await eventually('the outgoing messages', () => this.#messages('OUT')),
      letters: await eventually('the dead letters', () => this.#letters()),
      effects: (await this.pool.query('select n, run from effects order by id')).rows,
    };
  }

  async #durables(stream) {
    return (await all(this.jsm.consumers.list(stream))).filter(({ config }) => config.durable_name);
  }

  async #replicas() {
    // Peers leave some time after the setting is lowered. A consumer's 0 means as many as its stream has.
    const count = (name, { cluster, config }) => ({
      name,
      count: Math.min(1 + (cluster?.replicas?.length ?? 0), config.num_replicas || Infinity),
    });
    const found = [];
    for (const stream of await all(this.jsm.streams.list())) {
      const { name } = stream.config;
      const durables = await this.#durables(name);
      found.push(count(name, stream), ...durables.map((each) => count(`${name} > ${each.name}`, each)));
    }
    return found;
  }

  async #messages(stream) {
    const { state } = await this.jsm.streams.info(stream);
    const consumer = await jetstream(this.nc).consumers.get(stream);
    const messages = [];
    while (messages.length < state.messages) {
      const before = messages.length;
      const batch = await consumer.fetch({ max_messages: Math.min(state.messages - before, 10_000), expires: 5000 });
      for await (const message of batch) messages.push({ ...message.json(), sequence: message.seq });
      if (messages.length === before) throw new Error(`${stream} gave ${before} of ${state.messages} messages`);
    }
    return messages;
  }

  async #letters() {
    const letters = [];
    for (let page; (page = await this.admin.listDeadLetters({ after: letters.at(-1)?.id })).length > 0;) {
      letters.push(...page);
    }
    return letters.map(({ id, consumer, sequence, reason, error, data }) => {
      const { n } = JSON.parse(Buffer.from(data));
      return { id, consumer, sequence, reason, error: error.message, n };
    });
  }
}

async function all(pages) {
  const items = [];
  for await (const item of pages) items.push(item);
  return items;
}
