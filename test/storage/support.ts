import { JetStreamHealthIndicator, type JetStreamHandlerOptions } from 'nest-jetstream';
import { type App, handler } from '../support/app';
import type { Nats } from '../support/nats-server';
import { range } from '../support/wait';

export const MIB = 1024 * 1024;

/** Configurations that limit the storage. The server and the account refuse a write by different rules. */
export const LIMITS = {
  server: (mib: number) => `jetstream { max_file_store: ${mib * MIB} }`,
  account: (mib: number) =>
    `accounts { APP { jetstream { max_file: ${mib * MIB} }, users: [{ user: app, password: app }] } }\nno_auth_user: app`,
};

const KEYS = 8;

export function publishJob({ js }: Pick<Nats, 'js'>, n: number, bytes: number, key = `k${n % KEYS}`) {
  return js.publish(`jobs.${key}`, JSON.stringify({ n, padding: 'x'.repeat(bytes) }));
}

export async function publishJobs(nats: Pick<Nats, 'js'>, count: number, bytes: number) {
  for (const n of range(count)) await publishJob(nats, n, bytes);
}

/** Returns false if the publish was refused for lack of storage. */
export function isAccepted(publish: Promise<unknown>) {
  return publish.then(
    () => true,
    (error: Error) => (/insufficient resources|resource limits/.test(error.message) ? false : Promise.reject(error)),
  );
}

/** Publishes jobs of each size until the server refuses one. Returns how many it took. */
export async function fill(nats: Pick<Nats, 'js'>, sizes = [50_000, 1000, 0]) {
  let count = 0;
  for (const bytes of sizes) while (await isAccepted(publishJob(nats, count, bytes))) count++;
  return count;
}

/** A handler of the jobs that records each one that it finishes. */
export function recorder(options: JetStreamHandlerOptions, run: (n: number, attempt: number) => unknown = () => {}) {
  const done: { key: string; n: number }[] = [];
  const controller = handler('jobs.{key}', { durable: 'work', ...options }, async ({ n }, ctx) => {
    await run(n, ctx.attempt);
    done.push({ key: ctx.params.key!, n });
  });
  const outOfOrder = () => {
    const last = new Map<string, number>();
    return done.filter(({ key, n }) => {
      const isLate = n <= (last.get(key) ?? -1);
      last.set(key, n);
      return isLate;
    });
  };
  return { controllers: [controller], done, outOfOrder, numbers: () => done.map(({ n }) => n).sort((a, b) => a - b) };
}

export async function healthOf({ app }: App, stallAfter = 30_000) {
  return (await app.get(JetStreamHealthIndicator).check('jetstream', { stallAfter })).jetstream;
}

export async function copyOf({ jsm }: Pick<Nats, 'jsm'>) {
  const [name] = await jsm.streams.names('_NJS1.partitions.>').next();
  return jsm.streams.info(name!);
}
