import { setTimeout as sleep } from 'node:timers/promises';
import { Controller, Inject } from '@nestjs/common';
import { ModuleRef, NestFactory } from '@nestjs/core';
import { Ctx, Payload } from '@nestjs/microservices';
import { JetStreamHandler, jetStreamTransport, NonRetryableError } from 'nest-jetstream';
import { Outbox } from 'nest-jetstream/sql';
import pg from 'pg';
import { BREAKS } from '../breaks.mjs';
import { HANDLERS } from '../handlers.cjs';
import { now } from '../history.mjs';
import { config, onError, record } from './process.mjs';
import { serviceModule } from './service.mjs';

const pool = new pg.Pool({
  connectionString: config.databaseUrl,
  max: 24,
  connectionTimeoutMillis: 5000,
  query_timeout: 10_000,
});

/** A break can replace any of these hooks. */
const hooks = {
  options: (options) => options,
  write: ({ tx }, row) => tx.query('insert into effects (n, run) values ($1, $2)', row),
  send: ({ tx, modules }, subject, data, key) =>
    modules.get(Outbox, { strict: false }).publish(tx, subject, data, { key }),
  started: (app) => app.enableShutdownHooks(),
  listening: () => {},
  ...BREAKS[config.breaks]?.worker,
};

let runs = 0;

async function handle(job, ctx) {
  const { attempt, sequence, deliveryCount: delivery, fencingToken: token } = ctx;
  const run = ++runs;
  record('start', { run, n: job.n, sequence, attempt, delivery, token });
  try {
    if (job.millis) await sleep(job.millis);
    if (ctx.transaction) await transact(job, `${config.name}/${run}`, { tx: ctx.transaction, pool, ...this });
    // A job fails after its writes, so that there is something to roll back.
    if (job.poison || now() < job.brokenUntil) throw new NonRetryableError('on purpose');
    if (attempt <= job.failures) throw new Error('on purpose');
  } catch (error) {
    record('end', { run, error: error.message });
    throw error;
  }
  record('end', { run });
}

async function transact({ n, handler, key }, run, tools) {
  await hooks.write(tools, [n, run]);
  const outboxKey = HANDLERS[handler].options.ordered && key;
  await hooks.send(tools, `out.${handler}.${key}`, { n, run }, outboxKey);
}

/** Returns a controller, decorated as the TypeScript compiler would. */
function controllerFor(durable, options) {
  class Jobs {
    constructor(modules) {
      this.modules = modules;
    }

    handle(job, ctx) {
      return handle.call(this, job, ctx);
    }
  }
  Inject(ModuleRef)(Jobs, undefined, 0);
  Payload()(Jobs.prototype, 'handle', 0);
  Ctx()(Jobs.prototype, 'handle', 1);
  const decorators = [
    JetStreamHandler(`jobs.${durable}.{key}`, { durable, ...hooks.options(options) }),
    Reflect.metadata('design:paramtypes', [Object, Object]),
  ];
  const method = Object.getOwnPropertyDescriptor(Jobs.prototype, 'handle');
  Object.defineProperty(Jobs.prototype, 'handle', Reflect.decorate(decorators, Jobs.prototype, 'handle', method));
  Controller()(Jobs);
  return Jobs;
}

const controllers = Object.entries(HANDLERS).map(([name, { options }]) => controllerFor(name, options));
const app = await NestFactory.createMicroservice(serviceModule(config, { pool, controllers, onError }), {
  ...jetStreamTransport(),
  logger: ['warn', 'error'],
  abortOnError: false,
});
hooks.started(app);
await app.listen();
hooks.listening(app, config.name);
process.send('ready');
