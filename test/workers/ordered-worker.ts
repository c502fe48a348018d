// A worker process with one ordered handler. It tells of each run in lines of JSON, timed by the machine's own clock.
import 'reflect-metadata';
import { writeSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import { Controller, Module } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { Ctx, Payload } from '@nestjs/microservices';
import {
  JetStreamContext,
  JetStreamHandler,
  type JetStreamHandlerOptions,
  JetStreamModule,
  jetStreamTransport,
} from 'nest-jetstream';

export interface OrderedWorkerConfig {
  url: string;
  handler?: JetStreamHandlerOptions;
  /** Moves this process's idea of the date. */
  clockSkew?: number;
  /** Makes every job of this worker last until it gets SIGUSR2. */
  stalls?: boolean;
  /** Makes every attempt in this worker fail. */
  fails?: boolean;
}

export interface OrderedJob {
  n: number;
  millis?: number;
  /** How many of its attempts fail. */
  failures?: number;
  killsWorker?: boolean;
}

const config: OrderedWorkerConfig = JSON.parse(process.argv[2]!);
const tell = (event: string, details = {}) =>
  writeSync(
    1,
    `${JSON.stringify({ event, pid: process.pid, at: Number(process.hrtime.bigint()) / 1e6, ...details })}\n`,
  );
const signalled = new Promise((resolve) => process.on('SIGUSR2', resolve));

@Controller()
class JobsController {
  @JetStreamHandler('jobs.{key}.run', { durable: 'run', ordered: { key: 'key' }, ...config.handler })
  async run(@Payload() job: OrderedJob, @Ctx() ctx: JetStreamContext) {
    const run = { key: ctx.key, n: job.n, attempt: ctx.attempt, token: ctx.fencingToken };
    tell('start', run);
    if (config.stalls) await signalled;
    if (job.millis) await sleep(job.millis);
    if (job.killsWorker) process.kill(process.pid, 'SIGKILL');
    const fails = config.fails || ctx.attempt <= (job.failures ?? 0);
    tell(fails ? 'fail' : 'end', { ...run, aborted: ctx.signal.aborted });
    if (fails) throw new Error(`job ${job.n} failed`);
  }
}

@Module({
  imports: [
    JetStreamModule.forRoot({
      service: 'shop',
      connection: { servers: config.url },
      streams: [{ name: 'JOBS', subjects: ['jobs.>'] }],
      onError: (error, { source }) => tell('error', { source, message: error.message }),
    }),
  ],
  controllers: [JobsController],
})
class WorkerModule {}

void NestFactory.createMicroservice(WorkerModule, { ...jetStreamTransport(), logger: false }).then(async (app) => {
  const clock = app.get<{ now(): number }>(Symbol.for('nest-jetstream.clock'));
  const now = clock.now;
  clock.now = () => now() + (config.clockSkew ?? 0);
  app.enableShutdownHooks(['SIGTERM']);
  await app.listen();
  tell('ready');
});
