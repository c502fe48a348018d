import type { JetStreamContext, JetStreamHandlerOptions } from 'nest-jetstream';
import { type App, handler } from '../support/app';
import { stateOnDisk } from '../support/consumer-files';
import type { Nats } from '../support/nats-server';
import { until } from '../support/wait';

export const consumer = 'run';
export const ATTEMPTS = 'KV_njs1-attempts-shop';
export const HOUR = 3_600_000;
export const IN_AN_HOUR = { retry: { backoff: [HOUR] } };

export const KINDS: [string, JetStreamHandlerOptions][] = [
  ['a plain handler', {}],
  ['an idempotent handler', { idempotency: true }],
  ['an ordered handler', { ordered: { key: 'key', partitions: 2 } }],
  ['an ordered handler without a copy', { ordered: { key: 'key', copy: false } }],
  ['a group', { group: { key: 'key', partitions: 2 } }],
];

/** A handler on `jobs.{key}` that fails until it is mended. It records each run as `<sequence>/<attempt>`. */
export function failing(options: JetStreamHandlerOptions = {}) {
  const state = { isMended: false, runs: [] as string[], blocker: Promise.resolve() };
  const run = async (_: unknown, { sequence, attempt }: JetStreamContext) => {
    state.runs.push(`${sequence}/${attempt}`);
    await state.blocker;
    if (!state.isMended) throw new Error('bank down');
  };
  const all = { durable: consumer, ...IN_AN_HOUR, ...options } as JetStreamHandlerOptions;
  return Object.assign(state, { run, controllers: () => [handler('jobs.{key}', all, run)] });
}

/** Resolves with the retries once there are that many. */
export function waiting({ admin }: Pick<App, 'admin'>, count = 1) {
  return until(async () => {
    const { retries } = await admin.listRetries({ limit: 1000 });
    return retries.length === count ? retries : undefined;
  });
}

/** Waits until the consumer's file says that its only message waits for a delay, or that it does not. */
export const delayOnDisk = ({ server }: Nats, isDelayed: boolean) =>
  until(() => stateOnDisk(server, 'JOBS', consumer)?.isDelayed === isDelayed);

export const noRecordLeft = ({ jsm }: Pick<Nats, 'jsm'>) =>
  until(async () => {
    const { state } = await jsm.streams.info(ATTEMPTS, { subjects_filter: '>' });
    return Object.keys(state.subjects ?? {}).every((subject) => subject.includes('.reserve.'));
  });

/** Returns the only attempt record, and a function that writes it again with changes. */
export async function storedRecord({ jsm, js }: Pick<Nats, 'jsm' | 'js'>) {
  const message = (await jsm.streams.getMessage(ATTEMPTS, { last_by_subj: '$KV.njs1-attempts-shop.*.*.>' }))!;
  const record = message.json<any>();
  const rewrite = (changes: object = {}) => js.publish(message.subject, JSON.stringify({ ...record, ...changes }));
  return { record, rewrite, subject: message.subject };
}
