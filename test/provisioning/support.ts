import { NonRetryableError } from 'nest-jetstream';
import { type App, deadLetters, handler } from '../support/app';
import type { Nats } from '../support/nats-server';
import { until } from '../support/wait';

export const MIB = 1024 * 1024;

/** The configuration of a server with one account that has these JetStream limits. */
export const account = (limits: string, more = '') =>
  `accounts { APP { jetstream { ${limits} }, ${more} users: [{ user: app, password: app }] } }\nno_auth_user: app`;

export async function streamsOf({ jsm }: Pick<Nats, 'jsm'>) {
  return (await jsm.streams.list().next()).map(({ config }) => config);
}

export async function ownStreamsOf(nats: Pick<Nats, 'jsm'>) {
  return (await streamsOf(nats)).filter(({ name }) => name.includes('njs1-'));
}

/** All streams and consumers, with what would show that one was changed or recreated. */
export async function topologyOf({ jsm }: Pick<Nats, 'jsm'>) {
  const streams = await jsm.streams.list().next();
  return Promise.all(
    streams.map(async ({ config }) => ({
      config,
      consumers: (await jsm.consumers.list(config.name).next()).map(({ config, created }) => ({ config, created })),
    })),
  );
}

const KINDS = ['plain', 'once', 'ordered'];

/** A plain, an idempotent and an ordered handler on `jobs.>`, which fail for good while `isBroken`. */
export function everyKind() {
  const state = { isBroken: false, done: [] as string[] };
  const run = (job: string) => {
    if (state.isBroken) throw new NonRetryableError('broken');
    state.done.push(job);
  };
  const controllers = [
    handler('jobs.plain.*', { durable: 'plain' }, run),
    handler('jobs.once.*', { durable: 'once', idempotency: true }, run),
    handler('jobs.ordered.{key}', { durable: 'ordered', ordered: { key: 'key', partitions: 2 } }, run),
  ];
  /** Runs a job of each kind, and one more through the dead-letter queue. */
  const exercise = async (
    app: App,
    redrive: () => Promise<unknown> = () => Promise.all(KINDS.map((consumer) => app.admin.redrive({ consumer }))),
  ) => {
    for (const kind of KINDS) await app.publisher.publish(`jobs.${kind}.a`, kind);
    await until(() => state.done.length === 3);
    state.isBroken = true;
    for (const kind of KINDS) await app.publisher.publish(`jobs.${kind}.b`, `${kind} again`);
    await deadLetters(app, 3);
    state.isBroken = false;
    await redrive();
    await until(() => state.done.length === 6);
    expect(state.done.sort()).toEqual(KINDS.flatMap((kind) => [kind, `${kind} again`]).sort());
  };
  return { state, controllers, exercise };
}
