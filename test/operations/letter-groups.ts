import { type JetStreamAdmin, NonRetryableError } from 'nest-jetstream';
import { handler, startApp } from '../support/app';
import { cliFor } from '../support/cli';
import { startNats } from '../support/nats-server';
import { until } from '../support/wait';

export const DEAD = 'njs1-dead-shop';

export interface Job {
  error: string;
  key?: string;
  padding?: string;
}

/** A service whose handlers throw each job's `error`: `pay` and `mail` are plain, and `ship` is ordered by `key`. */
export async function startFailing(config = '') {
  const nats = await startNats(config);
  const state = { isMended: false, done: [] as string[] };
  const work = ({ error }: Job) => {
    if (!state.isMended) throw new NonRetryableError(error);
    state.done.push(error);
  };
  const controllers = [
    ...['pay', 'mail'].map((durable) => handler(`jobs.${durable}.*`, { durable, concurrency: 1 }, work)),
    handler('jobs.ship.*', { durable: 'ship', ordered: { key: ({ key }: Job) => key!, partitions: 1 } }, work),
  ];
  const app = await startApp(nats, { controllers });
  const listed = async () => (await app.admin.listDeadLetters()).length;
  const fail = async (subject: string, ...jobs: (Job | string)[]) => {
    const before = await listed();
    for (const job of jobs) {
      await nats.js.publish(`jobs.${subject}`, JSON.stringify(typeof job === 'string' ? { error: job } : job));
    }
    await until(async () => (await listed()) === before + jobs.length);
  };
  const startOperator = () => startApp(nats, { streams: [] });
  return { ...app, nats, state, fail, startOperator, cli: cliFor(nats) };
}

export async function summary(admin: JetStreamAdmin, query = {}) {
  const { groups } = await admin.groupDeadLetters(query);
  return groups.map(({ count, consumer, reason, pattern }) => `${count} ${consumer} ${reason}: ${pattern}`);
}
