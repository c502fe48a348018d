import { pgDatabase } from 'nest-jetstream/sql';
import type { App } from '../support/app';
import type { Nats } from '../support/nats-server';
import type { Database } from '../support/postgres';
import { until } from '../support/wait';
import { type SqlAppOptions, startSqlApp, txHandler } from './support';

export const [CONTROL, REPORT] = ['KV_njs1-control-shop', '$KV.njs1-control-shop.sql.report'];
const fails = () => Promise.reject(new Error('not now'));

export function startWorker(nats: Nats, db: Database, options: SqlAppOptions = {}) {
  const staged = { durable: 'run', transactional: 'staged', retry: { backoff: ['1h'] } } as const;
  return startSqlApp(nats, db, { controllers: [txHandler('jobs.run', staged, fails)], ...options });
}

export const stored = ({ jsm }: Nats) => jsm.streams.getMessage(CONTROL, { last_by_subj: REPORT });

/** Inserts outbox rows that have failed, and wait for a day. */
export function addFailing(db: Database, count: number, error = 'refused') {
  return db.query(
    `insert into njs_outbox (service, message_id, key, subject, headers, data, created_at, attempts, error, retry_at)
     select 'shop', n, n, 'out.' || n, '[]', '', now(), 3, $2, now() + interval '1 day' from generate_series(1, $1) n`,
    [count, error],
  );
}

export function reported({ admin }: App, holds: (status: Awaited<ReturnType<App['admin']['status']>>) => unknown) {
  return until(async () => {
    const status = await admin.status();
    return holds(status) ? status : undefined;
  }).then((status) => status!);
}

/** A database whose counts of the backlogs the test can see and break. */
export function watched(db: Database) {
  const database = pgDatabase(db.pool());
  const watch = { sent: 0, counts: 0, answered: 0, before: (): unknown => undefined };
  const query: typeof database.query = async (text, ...rest) => {
    watch.sent++;
    if (!text.includes('rollup')) return database.query(text, ...rest);
    watch.counts++;
    await watch.before();
    return database.query(text, ...rest).finally(() => watch.answered++);
  };
  return Object.assign(watch, { sql: { database: { ...database, query } } });
}
