// What the handlers do. Each run of a job is recorded with its start and its end.
import { existsSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import { NonRetryableError } from 'nest-jetstream';
import { HANDLERS, SLOW_QUERY } from '../handlers.cjs';
import { now } from '../history.mjs';
import { outageFile } from '../faults/provider.mjs';
import { DATABASES } from './databases.mjs';
import { hooks } from './hooks.mjs';
import { isDamaged } from './payload.mjs';
import { config, record } from './process.mjs';

export const { database, client, query } = await DATABASES[config.adapter](config.databaseUrl);

let runs = 0;

export async function handleJob(job, ctx, modules) {
  const run = start(job, ctx);
  try {
    if (job.millis) await sleep(job.millis);
    if (job.handler === 'breaker' && existsSync(outageFile(config.folder))) throw new Error('the provider is down');
    if (ctx.transaction) await transact(job, run, ctx.transaction, modules);
    if (job.slowQuery && ctx.attempt === 1) {
      await query(ctx.transaction, `do $$ begin perform pg_sleep(${SLOW_QUERY / 1000}); end $$`);
    }
    // A job fails after its writes, so that there is something to roll back.
    const failure = failureOf(job, ctx);
    if (failure) throw failure;
  } catch (error) {
    record('end', { run, error: error.message });
    // The transport has to notice by itself that a transaction with a failed statement cannot be committed.
    if (job.slowQuery === 'caught' && ctx.attempt === 1) return;
    throw error;
  }
  record('end', { run });
}

/** Half of the failing jobs are reported with `fail`, before their writes. The others roll the whole batch back. */
export async function handleBatch(jobs, batch, modules) {
  const items = jobs.map((job, index) => ({ job, index, run: start(job, batch.messages[index]) }));
  let thrown;
  try {
    await sleep(Math.max(...jobs.map(({ millis = 0 }) => millis)));
    for (const item of items) {
      const { job, index, run } = item;
      item.failure = failureOf(job, batch.messages[index]);
      if (item.failure && job.n % 2 === 0) {
        batch.fail(index, item.failure);
        continue;
      }
      await transact(job, run, batch.transaction, modules);
      if (item.failure) throw item.failure;
    }
  } catch (error) {
    thrown = error;
    throw error;
  } finally {
    for (const { run, failure } of items) record('end', { run, error: (thrown ?? failure)?.message });
  }
}

export async function handleTick({ dueAt }, ctx) {
  const from = now();
  const earlyBy = Date.parse(dueAt) - Date.now();
  try {
    await query(ctx.transaction, 'insert into ticks (due_at) values ($1)', [dueAt]);
  } finally {
    record('tick', { dueAt, from, earlyBy });
  }
}

function start(job, { attempt, sequence, deliveryCount: delivery, fencingToken: token }) {
  const run = ++runs;
  record('start', { run, n: job.n, sequence, attempt, delivery, token, damaged: isDamaged(job) || undefined });
  return run;
}

function failureOf(job, { attempt }) {
  if (job.poison || now() < job.brokenUntil) return new NonRetryableError('on purpose');
  if (attempt <= job.failures) return new Error('on purpose');
}

async function transact({ n, handler, key }, number, tx, modules) {
  const run = `${config.name}/${number}`;
  await query(hooks.writeIn({ tx, client }), 'insert into effects (n, run) values ($1, $2)', [n, run]);
  await hooks.send({ tx, modules }, `out.${handler}.${key}`, { n, run }, HANDLERS[handler].options.ordered && key);
}
