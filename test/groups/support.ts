import type { GroupOptions, JetStreamHandlerOptions } from 'nest-jetstream';
import { type App, handler } from '../support/app';
import type { Nats } from '../support/nats-server';
import { range } from '../support/wait';

export const [BACKLOG, ORDER] = ['njs1-backlog-shop', 'KV_njs1-order-shop'];

export type Grouping = JetStreamHandlerOptions & { group?: never } & { limits?: Partial<GroupOptions> };

/** A handler of `jobs.{key}.run` whose groups have these `limits`. */
export const grouped = ({ limits, ...options }: Grouping, run: Parameters<typeof handler>[2]) =>
  handler('jobs.{key}.run', { durable: 'run', group: { key: 'key', ...limits }, ...options }, run);

/** Publishes the jobs `{ n }` of one group, from 0 to `count` - 1. */
export async function send({ js }: Pick<Nats, 'js'>, key: string, count: number, fields: object = {}) {
  for (let from = 0; from < count; from += 1000) {
    const numbers = range(Math.min(1000, count - from)).map((index) => from + index);
    await Promise.all(numbers.map((n) => js.publish(`jobs.${key}.run`, JSON.stringify({ n, ...fields }))));
  }
}

export const statusOf = async ({ admin }: Pick<App, 'admin'>, stallAfter?: number) =>
  (await admin.status({ stallAfter })).consumers[0]!;

/** Returns the most of these times that lie within any period of that length. */
export function mostWithin(period: number, times: number[]) {
  return Math.max(0, ...times.map((from) => times.filter((time) => time >= from && time < from + period).length));
}
