import { allSettled, handler, startApp } from '../support/app';
import { startNats } from '../support/nats-server';
import { startTcpProxy } from '../support/proxy';

it('start-up goes on if the JetStream API is gone for a moment, as while a server reloads its configuration', async () => {
  const nats = await startNats();
  const request = '$JS.API.STREAM.INFO.KV_njs1-attempts';
  let misdirected = 0;
  const proxy = await startTcpProxy(nats.server, () => ({
    up(chunk, pass) {
      const index = misdirected < 2 ? chunk.indexOf(request) : -1;
      if (index >= 0) {
        chunk.write('$XX', index);
        misdirected++;
      }
      pass(chunk);
    },
  }));
  const runs: unknown[] = [];

  const controllers = [handler('jobs.a', {}, (job) => runs.push(job))];
  const { publisher } = await startApp({ url: `nats://127.0.0.1:${proxy.port}` }, { controllers });

  await publisher.publish('jobs.a', 1);
  await allSettled(nats);
  expect([misdirected, runs]).toEqual([2, [1]]);
});
