// A worker process with one transactional handler, which adds an effect and publishes its job through the outbox.
// It tells of each run in lines of JSON, timed by the machine's own clock.
import 'reflect-metadata';
import { existsSync, writeSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import { Controller, Module } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { Ctx, Payload } from '@nestjs/microservices';
import {
  type JetStreamBatchContext,
  type JetStreamContext,
  JetStreamHandler,
  type JetStreamHandlerOptions,
  JetStreamModule,
  jetStreamTransport,
} from 'nest-jetstream';
import {
  JetStreamSqlModule,
  type JetStreamSqlOptions,
  Outbox,
  pgDatabase,
  type SqlDatabase,
  Tx,
} from 'nest-jetstream/sql';
import { Pool, type PoolClient, type PoolConfig } from 'pg';

export type FaultPoint = 'in the handler' | 'before the commit' | 'after the commit' | 'after the publish';

export interface SqlWorkerConfig {
  url: string;
  db: { schema: string; config: PoolConfig };
  handler: JetStreamHandlerOptions;
  sql?: Partial<JetStreamSqlOptions>;
  /** Also the name of its effects. */
  service?: string;
  consumes?: string;
  produces?: string;
  /** The first time that it gets there, it sends itself the signal, or blocks its event loop until the file exists. */
  fault?: { at: FaultPoint } & ({ signal: 'SIGKILL' | 'SIGSTOP' } | { blocksUntil: string });
}

export interface SqlJob {
  n: number;
  /** The key of its outgoing message. */
  key?: string;
  millis?: number;
  /** How many of its attempts fail. */
  failures?: number;
  /** It lasts until the worker has had SIGUSR2. */
  waitsForSignal?: boolean;
  killsWorker?: boolean;
}

const config: SqlWorkerConfig = JSON.parse(process.argv[2]!);
const { service = 'shop', consumes = 'jobs.run', produces = 'out.done' } = config;
const tell = (event: string, details = {}) =>
  writeSync(1, `${JSON.stringify({ event, at: Number(process.hrtime.bigint()) / 1e6, ...details })}\n`);
const signalled = new Promise((resolve) => process.on('SIGUSR2', resolve));

function reach(point: FaultPoint) {
  const { fault } = config;
  if (fault?.at !== point) return;
  delete config.fault;
  tell('fault');
  if ('signal' in fault) process.kill(process.pid, fault.signal);
  else while (!existsSync(fault.blocksUntil)) Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 10);
}

const real = pgDatabase(new Pool(config.db.config));
/** The transactions in which the handler ran to its end, with their jobs. */
const handled = new Map<unknown, number>();
const database: SqlDatabase = {
  ...real,
  async transaction(work) {
    let n: number | undefined;
    const result = await real.transaction(async (tx) => {
      const value = await work(tx);
      n = handled.get(tx);
      if (handled.delete(tx)) reach('before the commit');
      return value;
    });
    if (n !== undefined) {
      reach('after the commit');
      tell('commit', { n });
    }
    return result;
  },
  query(sql, params, tx) {
    if (sql.includes('set sent_at')) reach('after the publish');
    return real.query(sql, params, tx);
  },
};

@Controller()
class JobsController {
  constructor(private readonly outbox: Outbox) {}

  @JetStreamHandler(consumes, { durable: service, ...config.handler })
  async handle(@Payload() payload: unknown, @Tx() tx: PoolClient, @Ctx() ctx: unknown) {
    if (!config.handler.batch) return this.run(payload as SqlJob, tx, ctx as JetStreamContext);
    const { messages } = ctx as JetStreamBatchContext;
    for (const [index, job] of (payload as SqlJob[]).entries()) await this.run(job, tx, messages[index]!);
  }

  private async run(job: SqlJob, tx: PoolClient, ctx: JetStreamContext) {
    const run = { n: job.n, attempt: ctx.attempt };
    tell('start', run);
    await tx.query('insert into effects (name, n) values ($1, $2)', [service, job.n]);
    const { id } = await this.outbox.publish(tx, produces, job, { key: job.key });
    tell('wrote', { ...run, id });
    reach('in the handler');
    if (job.waitsForSignal) await signalled;
    if (job.millis) await sleep(job.millis);
    if (job.killsWorker) process.kill(process.pid, 'SIGKILL');
    if (ctx.attempt <= (job.failures ?? 0)) throw new Error(`job ${job.n} failed`);
    handled.set(tx, job.n);
  }
}

@Module({
  imports: [
    JetStreamModule.forRoot({
      service,
      connection: { servers: config.url },
      onError: (error, { source }) => tell('error', { source, message: error.message }),
    }),
    JetStreamSqlModule.forRoot({ database, schema: config.db.schema, ...config.sql }),
  ],
  controllers: [JobsController],
})
class WorkerModule {}

void NestFactory.createMicroservice(WorkerModule, { ...jetStreamTransport(), logger: false }).then(async (app) => {
  await app.listen();
  tell('ready');
});
