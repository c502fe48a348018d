import { jetstream, jetstreamManager } from '@nats-io/jetstream';
import { connect } from '@nats-io/transport-node';
import { NestFactory } from '@nestjs/core';
import { JetStreamAdmin } from 'nest-jetstream';
import pg from 'pg';
import { READY_STREAM } from '../../fixtures/nats-cluster.cjs';
import { isDamaged } from '../app/payload.mjs';
import { serviceModule } from '../app/service.mjs';
import { now } from '../history.mjs';
import { eventually } from '../wait.mjs';

export const OBSERVER = 'observer';
const SOURCE_HEARTBEAT_NANOS = 1e9;
const TABLES = `
  create table effects (id bigserial primary key, n int not null, run text not null);
  create table ticks (id bigserial primary key, due_at text not null)`;
const SQL_BACKLOGS = `
  select (select count(*)::int from nest_jetstream.njs_staged) as inbox,
         (select count(*)::int from nest_jetstream.njs_outbox where sent_at is null) as outbox`;

/**
 * Reads the servers and the database for the driver, without a proxy. Its application has no SQL module, because that
 * would run an outbox relay that no fault reaches.
 */
export class Observer {
  async open(servers, database) {
    const urls = servers.map(({ url }) => url);
    const options = {
      servers: urls,
      name: OBSERVER,
      maxReconnectAttempts: -1,
      reconnectTimeWait: 100,
      pingInterval: 2000,
    };
    this.nc = await eventually('a connection', () => connect(options));
    this.jsm = await jetstreamManager(this.nc, { checkAPI: false, timeout: 2000 });
    this.pool = new pg.Pool({ connectionString: database.url }).on('error', () => {});
    await this.pool.query(TABLES);
    const config = { name: OBSERVER, servers: urls };
    const module = serviceModule(config, { consume: false, onError: () => {} });
    this.app = await NestFactory.createApplicationContext(module, { logger: false, abortOnError: false });
    this.admin = this.app.get(JetStreamAdmin);
  }

  async close() {
    await this.app?.close();
    await this.nc?.close();
    await this.pool?.end();
  }

  /** Returns the streams and consumers, each of which has a leader, named as in the API's subjects. */
  async groups() {
    const streams = (await collect(this.jsm.streams.names())).filter((name) => name !== READY_STREAM).sort();
    const consumers = await Promise.all(streams.map((stream) => this.#durables(stream)));
    return { STREAM: streams, CONSUMER: consumers.flat().map((each) => `${each.stream_name}.${each.name}`) };
  }

  /** Returns a description of each piece of unfinished work. */
  async backlog() {
    const { consumers, problems, timers } = await this.admin.status();
    // The cron handler never runs out of work, so it only has to catch up.
    const counts = consumers.flatMap(({ consumer, cron, lag, unsettled, redriving, ordered }) =>
      Object.entries(
        cron
          ? { 'seconds behind': Math.floor((Date.now() - cron.lastTickAt) / 1000) - 1 }
          : { lag, unsettled, redriving, waitingKeys: ordered?.waitingKeys },
      ).map(([field, count]) => [`${consumer} ${field}`, count]),
    );
    counts.push(['timers', timers?.waiting], ...Object.entries((await this.pool.query(SQL_BACKLOGS)).rows[0]));
    const left = counts.filter(([, count]) => count > 0).map(([what, count]) => `${what} ${count}`);
    return [...left, ...problems, ...consumers.flatMap((consumer) => consumer.problems), ...(await this.#idleCopies())];
  }

  /** Returns the sourcing streams that hear nothing from their origin, because their reported lag cannot be trusted. */
  async #idleCopies() {
    const isIdle = ({ active }) => active < 0 || active > 2 * SOURCE_HEARTBEAT_NANOS;
    const copies = (await collect(this.jsm.streams.list())).filter(({ sources }) => sources?.some(isIdle));
    return copies.map(({ config }) => `${config.name} is not being copied to`);
  }

  /** Returns the final contents of the streams and the database. */
  async state() {
    return {
      replicas: await eventually('the streams', () => this.#replicas()),
      stored: await eventually('the jobs', () => this.#messages('JOBS')),
      queued: await eventually('the work queue', () => this.jsm.streams.info('QUEUE')).then(
        ({ state }) => state.messages,
      ),
      fired: await eventually('the timers', () => this.#messages('TIMERS')),
      sent: await eventually('the outgoing messages', () => this.#messages('OUT')),
      deadLetters: await eventually('the dead letters', () => this.#deadLetters()),
      effects: (await this.pool.query('select n, run from effects order by id')).rows,
      ticks: (await this.pool.query('select due_at from ticks order by id')).rows.map((row) => row.due_at),
    };
  }

  async #durables(stream) {
    return (await collect(this.jsm.consumers.list(stream))).filter(({ config }) => config.durable_name);
  }

  async #replicas() {
    // The setting counts too, because peers leave only some time after it is lowered. A consumer's 0 means that it has
    // as many replicas as its stream.
    const count = (name, { cluster, config }) => ({
      name,
      count: Math.min(1 + (cluster?.replicas?.length ?? 0), config.num_replicas || Infinity),
    });
    const found = [];
    for (const stream of await collect(this.jsm.streams.list())) {
      const { name } = stream.config;
      const durables = await this.#durables(name);
      found.push(count(name, stream), ...durables.map((each) => count(`${name} > ${each.name}`, each)));
    }
    return found;
  }

  async #messages(stream) {
    const { state } = await this.jsm.streams.info(stream);
    const consumer = await jetstream(this.nc).consumers.get(stream);
    const clockOffset = now() - Date.now();
    const messages = [];
    while (messages.length < state.messages) {
      const before = messages.length;
      const batch = await consumer.fetch({ max_messages: Math.min(state.messages - before, 10_000), expires: 5000 });
      for await (const message of batch) {
        const job = message.subject.startsWith('_NJS1.') ? undefined : { ...message.json(), padding: undefined };
        messages.push(job && { ...job, sequence: message.seq, storedAt: message.time.getTime() + clockOffset });
      }
      if (messages.length === before) throw new Error(`${stream} returned ${before} of ${state.messages} messages`);
    }
    return messages.filter(Boolean);
  }

  async #deadLetters() {
    const deadLetters = [];
    for (let page; (page = await this.admin.listDeadLetters({ after: deadLetters.at(-1)?.id })).length > 0;) {
      deadLetters.push(...page);
    }
    return deadLetters.map(({ id, consumer, sequence, reason, error, data }) => {
      const payload = JSON.parse(Buffer.from(data));
      return { id, consumer, sequence, reason, error: error.message, n: payload.n, damaged: isDamaged(payload) };
    });
  }
}

async function collect(pages) {
  const items = [];
  for await (const item of pages) items.push(item);
  return items;
}
