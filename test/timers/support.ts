import type { JetStreamContext, JetStreamHandlerOptions, JetStreamStreamOptions } from 'nest-jetstream';
import { type App, type AppOptions, allSettled, handler, startApp } from '../support/app';
import type { Nats } from '../support/nats-server';
import { startTcpProxy } from '../support/proxy';
import { describeWith, describeWithout } from '../support/server-features';
import { until } from '../support/wait';

export const JOBS = { name: 'JOBS', subjects: ['jobs.>'], allow_msg_schedules: true, allow_msg_ttl: true };

export const describeWithTimers = describeWith('timers');
export const describeWithoutTimers = describeWithout('timers');

export const refused = (reason: RegExp) => ({ code: 'refused', message: expect.stringMatching(reason) });
export const later = { timer: 't', delay: '1h' } as const;

/** A handler of `jobs.>` that records its runs. */
export function recorder(options: JetStreamHandlerOptions = {}) {
  const runs: { payload: any; ctx: JetStreamContext }[] = [];
  const controller = handler('jobs.>', { durable: 'runs', ...options }, (payload, ctx) => runs.push({ payload, ctx }));
  return { runs, controller, payloads: () => runs.map(({ payload }) => payload) };
}

export async function startTimers(
  nats: { url: string },
  stream: Partial<JetStreamStreamOptions> = {},
  options: AppOptions = {},
) {
  const { controller, ...recorded } = recorder();
  const app = await startApp(nats, { streams: [{ ...JOBS, ...stream }], controllers: [controller], ...options });
  return { ...app, ...recorded };
}

export const waiting = async ({ admin }: Pick<App, 'admin'>) => (await admin.listTimers()).timers;

/** Waits until no timer is left, and all that have fired are handled. */
export async function allFired(nats: Pick<Nats, 'jsm'>, app: Pick<App, 'admin' | 'publisher'>) {
  await until(async () => (await app.admin.status()).timers!.waiting === 0);
  await allSettled(nats);
}

/** A proxy that can hold back everything from the server, starting when the application sends a certain text. */
export async function startReplyLoser(nats: Nats) {
  let trigger: string | undefined;
  const state = { isLosing: false };
  const tcp = await startTcpProxy(nats.server, () => ({
    up(chunk, pass) {
      if (trigger !== undefined && chunk.includes(trigger)) state.isLosing = true;
      pass(chunk);
    },
    down: (chunk, pass) => void (state.isLosing || pass(chunk)),
  }));
  return {
    url: `nats://127.0.0.1:${tcp.port}`,
    loseFrom: (text: string) => void (trigger = text),
    /** Cuts the connection, so that the application tries again. */
    recover() {
      trigger = undefined;
      tcp.cut();
      state.isLosing = false;
    },
  };
}
