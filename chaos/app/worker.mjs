import { setTimeout as sleep } from 'node:timers/promises';
import { NestFactory } from '@nestjs/core';
import { JetStreamCron, JetStreamHandler, JetStreamHealthIndicator, jetStreamTransport } from 'nest-jetstream';
import { CRON, HANDLERS } from '../handlers.cjs';
import { now } from '../history.mjs';
import { controllerFor } from './controllers.mjs';
import { hooks } from './hooks.mjs';
import { config, onError, record } from './process.mjs';
import { serviceModule } from './service.mjs';
import { database, handleBatch, handleJob, handleTick } from './work.mjs';

const HEALTH_INTERVAL = 1000;

/** Records what a probe would see. */
async function watchHealth(indicator) {
  for (; ; await sleep(HEALTH_INTERVAL, undefined, { ref: false })) {
    const from = now();
    const { jetstream } = await indicator.check('jetstream', { stallAfter: hooks.stallAfter });
    record('health', { from, ...jetstream });
    process.send({ health: { at: now(), problems: jetstream.problems } });
  }
}

const controllers = [
  ...Object.entries(HANDLERS).map(([durable, { root, options }]) =>
    controllerFor(
      JetStreamHandler(`${root}.${durable}.{key}`, { durable, ...hooks.options(options) }),
      options.batch ? handleBatch : handleJob,
    ),
  ),
  controllerFor(JetStreamCron(CRON.expression, hooks.options(CRON.options)), handleTick),
];
const app = await NestFactory.createMicroservice(serviceModule(config, { database, controllers, onError }), {
  ...jetStreamTransport(),
  logger: ['warn', 'error'],
  abortOnError: false,
});
hooks.started(app);
await app.listen();
hooks.listening(app, config.name);
void watchHealth(app.get(JetStreamHealthIndicator));
process.send('ready');
