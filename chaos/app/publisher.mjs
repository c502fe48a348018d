// Publishes `rate` times `seconds` messages, and meanwhile acts as an operator who redrives dead letters.
import { setTimeout as sleep } from 'node:timers/promises';
import { NestFactory } from '@nestjs/core';
import { JetStreamAdmin, JetStreamPublisher } from 'nest-jetstream';
import { BREAKS } from '../breaks.mjs';
import { HANDLERS } from '../handlers.cjs';
import { now } from '../history.mjs';
import { jobsOf, REDRIVEN } from './jobs.mjs';
import { payloadOf } from './payload.mjs';
import { config, onError, record } from './process.mjs';
import { serviceModule } from './service.mjs';
import { runTimer } from './timers.mjs';

const TICK = 20;
const MAX_UNANSWERED = 1000;
const RETRY_DELAY = 500;
const REDRIVE_INTERVAL = 4000;

/** Timers come on top of the count, because some are cancelled. */
async function publishAll(publisher) {
  const { rate, seconds } = config;
  const jobs = jobsOf(config);
  const startedAt = now();
  let sent = 0;
  let answered = 0;
  let timers = 0;
  for (; answered < rate * seconds || timers > 0; await sleep(TICK)) {
    const due = Math.min(rate * seconds, (rate * (now() - startedAt)) / 1000, answered + MAX_UNANSWERED);
    while (sent < due) {
      const job = jobs.next().value;
      if (job.timer) {
        timers++;
        void runTimer(publisher, job).then(() => timers--);
      } else void publish(publisher, { ...job, id: sent++ }).then(() => answered++);
    }
  }
}

/** Repeats a publish that fails under the same id, as an application would. */
async function publish(publisher, job) {
  const { root } = HANDLERS[job.handler];
  const options = { id: `job-${job.id}`, version: job.version };
  if (job.lateBy) await sleep(job.lateBy);
  for (; ; await sleep(RETRY_DELAY)) {
    try {
      const { sequence } = await publisher.publish(`${root}.${job.handler}.${job.key}`, payloadOf(job), options);
      // A work queue forgets a message once it is acked, so the history has to keep it.
      return record('published', { id: job.id, n: job.n, sequence, ...(root === 'queue' && { queued: job }) });
    } catch ({ code, message }) {
      record('unpublished', { id: job.id, code, message });
    }
  }
}

async function redriveUntil(isOver, admin) {
  for (await sleep(REDRIVE_INTERVAL); !isOver(); await sleep(REDRIVE_INTERVAL)) {
    for (const selection of REDRIVEN) {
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
const publisher = app.get(JetStreamPublisher);
BREAKS[config.breaks]?.publisher?.(publisher);
process.send('ready');
let isOver = false;
await Promise.all([
  publishAll(publisher).then(() => (isOver = true)),
  redriveUntil(() => isOver, app.get(JetStreamAdmin)),
]);
await app.close();
process.exit(0);
