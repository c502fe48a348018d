// A worker process with the cron handler `report`. It tells of each run in lines of JSON. The commands that read a
// module can load it too, with its configuration in the variable CRON.
import 'reflect-metadata';
import { writeSync } from 'node:fs';
import { Controller, Module } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { Payload } from '@nestjs/microservices';
import type { CronTick, JetStreamCronOptions, JetStreamModuleOptions } from 'nest-jetstream';
import { Pool, type PoolClient, type PoolConfig } from 'pg';

export interface CronWorkerConfig {
  url?: string;
  expression: string;
  cron?: Partial<JetStreamCronOptions>;
  module?: Partial<JetStreamModuleOptions>;
  /** How far its clocks are ahead, in milliseconds. */
  skew?: number;
  /** Makes the handler transactional. It adds the effect `dueAt`. */
  db?: { schema: string; config: PoolConfig };
  diesInHandler?: boolean;
}

const config: CronWorkerConfig = JSON.parse(process.env.CRON ?? process.argv[2]!);
const { db, skew } = config;
const tell = (event: string, details = {}) => writeSync(1, `${JSON.stringify({ event, ...details })}\n`);

if (skew) {
  const [realNow, origin] = [Date.now, performance.timeOrigin];
  Date.now = () => realNow() + skew;
  Object.defineProperty(performance, 'timeOrigin', { value: origin + skew });
}

// The library reads the clock's origin when it loads, so it is loaded after the skew is set.
/* eslint-disable @typescript-eslint/no-require-imports */
const {
  JetStreamCron,
  JetStreamModule,
  jetStreamTransport,
}: typeof import('nest-jetstream') = require('nest-jetstream');
const { JetStreamSqlModule, pgDatabase, Tx }: typeof import('nest-jetstream/sql') = require('nest-jetstream/sql');

const TxIfAny: ParameterDecorator = db ? Tx() : () => {};

@Controller()
class Reports {
  @JetStreamCron(config.expression, { name: 'report', transactional: Boolean(db), ...config.cron })
  async run(@Payload() { dueAt }: CronTick, @TxIfAny tx?: PoolClient) {
    await tx?.query('insert into effects (name) values ($1)', [dueAt]);
    tell('run', { dueAt });
    if (config.diesInHandler) process.kill(process.pid, 'SIGKILL');
  }
}

@Module({
  imports: [
    JetStreamModule.forRoot({ service: 'shop', connection: { servers: config.url }, ...config.module }),
    ...(db ? [JetStreamSqlModule.forRoot({ database: pgDatabase(new Pool(db.config)), schema: db.schema })] : []),
  ],
  controllers: [Reports],
})
class WorkerModule {}

void NestFactory.createMicroservice(WorkerModule, { ...jetStreamTransport(), logger: false }).then(async (app) => {
  // Nothing but the end of its timers and its connection lets the process exit.
  process.once('SIGTERM', () => void app.close());
  await app.listen();
  tell('ready');
});
