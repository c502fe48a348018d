import { headers } from '@nats-io/transport-node';
import { allSettled, startApp } from '../support/app';
import { startNats } from '../support/nats-server';
import { type Command, startProxy } from '../support/proxy';
import { until } from '../support/wait';
import { ordered, publishJobs } from './support';

const isPosition = ({ subject }: Command) => subject.startsWith('$KV.njs1-order-shop.position.');

/** Runs version 1 of a key, and holds up the write of its position, which the worker then repeats. */
async function startWithHeldWrite(beforeRepeat: (deliver: () => Promise<unknown>) => Promise<unknown>) {
  const nats = await startNats();
  const proxy = await startProxy(nats.server);
  const runs: unknown[] = [];
  const options = { ordered: { key: 'key', copy: false, versioned: { gapTimeout: '100ms' } } } as const;
  const app = await startApp(proxy, { controllers: [ordered(options, (job) => void runs.push(job))] });
  proxy.drops = isPosition;
  await publishJobs(nats, 'a1');
  const { subject, body } = await until(() => proxy.sent.find(isPosition));
  const sent = headers();
  for (const [, name, value] of body.matchAll(/^(Nats-.*): (.*)\r$/gm)) sent.set(name!, value!);
  const deliver = () => nats.nc.request(subject, body.slice(body.indexOf('{')), { headers: sent, timeout: 5000 });
  await beforeRepeat(deliver);
  proxy.drops = () => false;
  proxy.cut();
  // Until the worker is back, the server could deliver the next job to the connection that was cut.
  await allSettled(nats, 'JOBS');
  const run = async (...jobs: string[]) => {
    await publishJobs(nats, ...jobs);
    await allSettled(nats, 'JOBS');
  };
  return { app, runs, deliver, run };
}

describe("a write of a key's position that the network holds up", () => {
  it('does not put the key back if it arrives after later ones', async () => {
    const { app, runs, deliver, run } = await startWithHeldWrite(async () => {});
    await run('a2', 'a3');

    await deliver();
    await run('a4');

    expect(runs).toEqual(['a1', 'a2', 'a3', 'a4']);
    expect(await app.admin.listDeadLetters()).toEqual([]);
  });

  it('counts as written if it arrives before its repeat', async () => {
    const { runs, run } = await startWithHeldWrite((deliver) => deliver());

    await run('a2', 'a1', 'a3');

    expect(runs).toEqual(['a1', 'a2', 'a3']);
  });
});
