import { headers } from '@nats-io/transport-node';
import type { JetStreamHandlerOptions } from 'nest-jetstream';
import { allSettled, type App, handler, startApp } from '../support/app';
import { type Nats, startNats } from '../support/nats-server';
import { range, until } from '../support/wait';
import { spawnScript, type Worker, type WorkerEvent } from '../support/worker';
import type { OrderedJob, OrderedWorkerConfig } from '../workers/ordered-worker';

/** A server, and an application with no handlers that publishes and plays the operator. */
export async function startOrdering() {
  const nats = await startNats();
  const app = await startApp(nats);
  const send = (jobs: (OrderedJob & { key: string; version?: number })[]) =>
    app.publisher.publishMany(jobs.map(({ key, version, ...data }) => ({ subject: `jobs.${key}.run`, data, version })));
  const status = async () => (await app.admin.status()).consumers.find(({ consumer }) => consumer === 'run')!;
  const owners = async () => (await status()).ordered!.partitions.map(({ owner }) => Number(owner?.split('-').at(-2)));
  const partitionStream = async () => (await nats.jsm.streams.names('_NJS1.partitions.>').next())[0]!;
  /** For after the last message has run, as the copy into the partition stream takes a moment. */
  const settled = async () => allSettled(nats, await partitionStream());
  return { nats, app, send, status, owners, partitionStream, settled };
}

export async function startOrderedWorker(config: OrderedWorkerConfig, nodeOptions?: string[]) {
  const worker = spawnScript('ordered-worker', config, nodeOptions);
  await worker.until('ready');
  return { ...worker, pid: worker.events[0]!.pid as number, process: worker };
}

/** Each key's jobs from `from` to `to`, with the keys interleaved. */
export const rounds = (keys: number, from: number, to: number, more: (key: number, n: number) => object = () => ({})) =>
  range(to - from).flatMap((round) =>
    range(keys).map((key) => ({ key: `k${key}`, n: from + round, ...more(key, from + round) })),
  );

export const ordered = (options: JetStreamHandlerOptions, run: Parameters<typeof handler>[2]) =>
  handler('jobs.{key}.run', { durable: 'run', ordered: { key: 'key' }, ...options }, run);

export const noCopy = (options: JetStreamHandlerOptions, run: Parameters<typeof handler>[2]) =>
  ordered({ ...options, ordered: { key: 'key', ...options.ordered, copy: false } }, run);

/** Publishes jobs such as 'a2', one after the other: the letter is the key, and the number is the version. */
export async function publishJobs({ js }: Pick<Nats, 'js'>, ...jobs: string[]) {
  for (const job of jobs) {
    const version = headers();
    version.set('Njs-Version', job.slice(1));
    await js.publish(`jobs.${job[0]}.run`, JSON.stringify(job), { headers: version });
  }
}

/** A stream takes these, but they leave no room for the header that the server adds to a copy. */
export function bigHeaders() {
  const big = headers();
  big.set('X', 'x'.repeat(65_500));
  return big;
}

/** Does what the `nats kv del` command in a problem's text would. */
export async function clearProblem({ js }: Pick<Nats, 'js'>, problem: string) {
  const [, bucket, key] = /`nats kv del (\S+) (\S+)`/.exec(problem)!;
  const deletion = headers();
  deletion.set('KV-Operation', 'DEL');
  await js.publish(`$KV.${bucket}.${key}`, '', { headers: deletion });
}

/** How many partitions each worker has, fewest first, once every partition has an owner. */
export async function untilShared(owners: () => Promise<number[]>, counts: number[]) {
  await until(async () => {
    const all = await owners();
    const shares = [...new Set(all)].map((pid) => all.filter((each) => each === pid).length);
    return !all.includes(NaN) && String(shares.sort((a, b) => a - b)) === String(counts);
  });
  return owners();
}

/** Under load, partitions are shared by their weight and not by their number. */
export function untilOwnedBy(owners: () => Promise<number[]>, workers: { pid: number }[]) {
  const expected = String(workers.map(({ pid }) => pid).sort());
  return until(async () => String([...new Set(await owners())].sort()) === expected);
}

export function timeline(workers: Pick<Worker, 'events'>[]) {
  return workers.flatMap(({ events }) => events).sort((a, b) => a.at - b.at);
}

export function finished(workers: Pick<Worker, 'events'>[]) {
  return new Set(
    workers.flatMap(({ events }) => events.filter(({ event }) => event === 'end').map(({ key, n }) => `${key} ${n}`)),
  ).size;
}

/**
 * What breaks the guarantee, given that each key's jobs are numbered from 0: two runs of a key at once, a job that starts
 * before the one ahead of it has succeeded, a token that falls, or a repeat of any job but a killed worker's last.
 */
export function violations(events: WorkerEvent[], killed: number[] = []) {
  const found: string[] = [];
  const last = new Map<string, WorkerEvent>();
  for (const event of events.filter(({ key }) => key !== undefined)) {
    const before = last.get(event.key);
    last.set(event.key, event);
    if (event.event !== 'start') continue;
    const died = before && before.pid !== event.pid && killed.includes(before.pid);
    const next = before?.event === 'end' ? before.n + 1 : (before?.n ?? 0);
    if (before?.event === 'start' && !died) found.push(`${event.key}: ${event.n} started while ${before.n} ran`);
    if (event.n !== next && !(died && event.n === before.n))
      found.push(`${event.key}: ${event.n} started, but ${next} was due`);
    if (before && !(before.pid === event.pid ? event.token >= before.token : event.token > before.token)) {
      found.push(`${event.key}: the token went from ${before.token} to ${event.token}`);
    }
  }
  return found;
}

export const parked = ({ admin }: Pick<App, 'admin'>, count: number) =>
  until(async () => {
    const letters = await admin.listDeadLetters();
    return letters.length === count && letters;
  }) as ReturnType<App['admin']['listDeadLetters']>;

export const decode = ({ data }: { data: Uint8Array }) => JSON.parse(Buffer.from(data).toString());
