// Publishes `rate` times `seconds` messages, and meanwhile acts as an operator who redrives dead letters.
import { setTimeout as sleep } from 'node:timers/promises';
import { NestFactory } from '@nestjs/core';
import { JetStreamAdmin, JetStreamPublisher } from 'nest-jetstream';
import { now } from '../history.mjs';
import { BROKEN, jobsOf } from './jobs.mjs';
import { config, onError, record } from './process.mjs';
import { serviceModule } from './service.mjs';

const TICK = 20;
const MAX_UNANSWERED = 1000;
const REDRIVE_INTERVAL = 4000;

async function publishAll(publisher) {
  const { rate, seconds } = config;
  const jobs = jobsOf(config);
  const startedAt = now();
  let sent = 0;
  let answered = 0;
  for (; answered < rate * seconds; await sleep(TICK)) {
    const due = Math.min(rate * seconds, (rate * (now() - startedAt)) / 1000, answered + MAX_UNANSWERED);
    for (; sent < due; sent++) void publish(publisher, { ...jobs.next().value, id: sent }).then(() => answered++);
  }
}

async function publish(publisher, job) {
  try {
    const { sequence } = await publisher.publish(`jobs.${job.handler}.${job.key}`, job);
    record('published', { id: job.id, n: job.n, sequence });
  } catch ({ code, message }) {
    record('unpublished', { id: job.id, code, message });
  }
}

async function redriveUntil(isOver, admin) {
  for (await sleep(REDRIVE_INTERVAL); !isOver(); await sleep(REDRIVE_INTERVAL)) {
    for (const selection of [{ consumer: 'plain', subject: `jobs.plain.${BROKEN}` }, { consumer: 'ledger' }]) {
      await admin.redrive(selection).then(
        ({ redriven }) => record('redriven', { count: redriven }),
        (error) => onError(error, { source: 'redrive' }),
      );
    }
  }
}

const app = await NestFactory.createApplicationContext(serviceModule(config, { onError }), {
  logger: ['warn', 'error'],
  abortOnError: false,
});
process.send('ready');
let isOver = false;
await Promise.all([
  publishAll(app.get(JetStreamPublisher)).then(() => (isOver = true)),
  redriveUntil(() => isOver, app.get(JetStreamAdmin)),
]);
await app.close();
process.exit(0);
