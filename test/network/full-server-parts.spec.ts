import { deadLetters, handler, startApp } from '../support/app';
import { startNats } from '../support/nats-server';
import { startTcpProxy } from '../support/proxy';
import { until } from '../support/wait';
import { isAccepted, LIMITS } from '../storage/support';

const DEAD = 'njs1-dead-shop';
const PAYLOAD = 'x'.repeat(900_000);

/** Starts a server that holds one large job, and has room for only the first part of its dead letter. */
async function startNearlyFull() {
  const nats = await startNats(LIMITS.server(4));
  const state = { isBroken: true, seen: [] as number[] };
  const run = (payload: string) => {
    if (state.isBroken) throw new Error('broken');
    state.seen.push(payload.length);
  };
  const controllers = [handler('jobs.run', { durable: 'run', ackWait: '1s', retry: { attempts: 1 } }, run)];
  await (await startApp(nats, { controllers })).app.close();
  await nats.js.publish('jobs.run', JSON.stringify(PAYLOAD));
  await nats.jsm.streams.add({ name: 'LOGS', subjects: ['logs'] });
  while (await isAccepted(nats.js.publish('logs', 'x'.repeat(50_000))));
  await nats.jsm.streams.purge('LOGS', { seq: 4 });
  return { nats, state, controllers };
}

/** Starts a proxy that holds back all traffic from the server's first refusal for lack of storage until `resume`. */
async function startStalling(target: { port: number }) {
  const held: (() => void)[] = [];
  let phase: 'before' | 'stalled' | 'after' = 'before';
  const forward = (chunk: Buffer, pass: (chunk: Buffer) => void) => {
    if (phase === 'before' && chunk.includes('"err_code":10023')) phase = 'stalled';
    if (phase === 'stalled') held.push(() => pass(chunk));
    else pass(chunk);
  };
  const { port } = await startTcpProxy(target, () => ({ up: forward, down: forward }));
  const resume = () => {
    phase = 'after';
    for (const pass of held.splice(0)) pass();
  };
  return { url: `nats://127.0.0.1:${port}`, isStalled: () => phase === 'stalled', resume };
}

describe('a large dead letter whose parts a full server refused', () => {
  it('stays intact if another worker has stored it meanwhile', async () => {
    const { nats, state, controllers } = await startNearlyFull();
    const proxy = await startStalling(nats.server);
    const slow = await startApp(proxy, { controllers });
    await until(proxy.isStalled);
    await nats.jsm.streams.purge('LOGS');
    const other = await startApp(nats, { controllers });
    await deadLetters(other, 1);
    await until(async () => (await nats.jsm.consumers.info('JOBS', 'run')).num_ack_pending === 0);

    proxy.resume();
    await slow.app.close();

    state.isBroken = false;
    expect(await other.admin.redrive({ consumer: 'run' })).toMatchObject({ redriven: 1 });
    await until(() => state.seen.length > 0);
    expect(state.seen).toEqual([PAYLOAD.length]);
  });

  it('leaves no part behind once it is stored whole', async () => {
    const { nats, controllers } = await startNearlyFull();
    const proxy = await startStalling(nats.server);
    const app = await startApp(proxy, { controllers });
    await until(proxy.isStalled);
    await nats.jsm.streams.purge('LOGS');

    proxy.resume();

    await until(async () => (await nats.jsm.consumers.info('JOBS', 'run')).num_ack_pending === 0);
    expect(await app.admin.listDeadLetters()).toHaveLength(1);
    expect((await nats.jsm.streams.info(DEAD)).state.messages).toBe(1);
  });
});
