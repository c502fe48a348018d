import type { JetStreamBatchContext, JetStreamHandlerOptions } from 'nest-jetstream';
import type { Outbox } from 'nest-jetstream/sql';
import { publishAll } from '../support/app';
import type { Database } from '../support/postgres';
import { sorted } from '../support/wait';
import { type SqlAppOptions, startBoth, startSqlApp, txHandler } from './support';

export interface BatchRun {
  items: number[];
  tx: any;
  batch: JetStreamBatchContext;
  outbox: Outbox;
}

/** Makes each number its own idempotency key, so that a test publishes a duplicate by repeating it. */
export const BY_NUMBER = { idempotency: { key: (n: number) => String(n) } };

/** Options for batches that start only when they are full. */
export const full = (size: number) => ({ batch: { size, wait: '1h' } });

export const addEffects = ({ tx, items }: Pick<BatchRun, 'tx' | 'items'>) =>
  tx.query('insert into effects (n) select unnest($1::int[])', [items]);

export const committed = async (db: Database) => sorted(await db.effects());

/** A controller with one transactional batch handler, whose consumer is `run`. */
export function batchHandler(options: JetStreamHandlerOptions, run: (run: BatchRun) => unknown, subject = 'jobs.run') {
  return txHandler(subject, { durable: 'run', retry: { attempts: 1 }, ...options }, ({ payload, tx, ctx, outbox }) =>
    run({ items: payload, tx, batch: ctx as unknown as JetStreamBatchContext, outbox }),
  );
}

/** Publishes the backlog, and starts an application whose handler's calls are recorded. */
export async function startBatches(
  options: JetStreamHandlerOptions,
  backlog: unknown[],
  run: (run: BatchRun) => unknown = addEffects,
  appOptions: (db: Database) => SqlAppOptions | Promise<SqlAppOptions> = () => ({}),
) {
  const { nats, db } = await startBoth();
  await publishAll(nats, 'jobs.run', backlog);
  const calls: number[][] = [];
  const controllers = [batchHandler(options, (each) => (calls.push([...each.items]), run(each)))];
  return { nats, db, calls, controllers, ...(await startSqlApp(nats, db, { controllers, ...(await appOptions(db)) })) };
}

/** Inserts the inbox rows of these numbers, as another worker's transaction would. */
export const addInboxRows = (tx: any, numbers: number[]) =>
  tx.query(
    `insert into njs_inbox (service, consumer, epoch, message_id, consumed_at)
     select 'shop', 'run', 0, '\\=' || unnest($1::int[]), now()`,
    [numbers],
  );

export const waitingForLocks = (db: Database) =>
  db.count(`pg_stat_activity where wait_event_type = 'Lock' and query like '%${db.schema}%'`);
