import { allSettled, publishAll, startApp } from '../support/app';
import { startNats } from '../support/nats-server';
import { startProxy } from '../support/proxy';
import { range, sorted } from '../support/wait';
import { startWorker } from '../support/worker';

describe('rolling restarts over a backlog', () => {
  it('run every job once with a single attempt allowed, and never wait for an ack wait', async () => {
    const nats = await startNats();
    const proxy = await startProxy(nats.server);
    await publishAll(
      nats,
      'jobs.run',
      range(4000).map((n) => ({ n, millis: 10 })),
    );
    const config = {
      url: proxy.url,
      handler: { concurrency: 4, ackWait: '1h', retry: { attempts: 1, maxCrashes: 1 } },
    };
    const workers = [];

    for (const _ of range(4)) {
      const worker = await startWorker(config);
      workers.push(worker);
      await worker.until('end', 100);
      worker.signal('SIGTERM');
      await worker.exited;
    }
    workers.push(await startWorker({ ...config, handler: { ...config.handler, concurrency: 200 } }));
    await allSettled(nats);

    const starts = workers.flatMap((worker) => worker.seen('start'));
    expect(sorted(starts.map(({ n }) => n))).toEqual(range(4000));
    expect(starts.filter(({ attempt }) => attempt !== 1)).toEqual([]);
    expect(proxy.acks('-NAK').length).toBeGreaterThan(0);
    expect(await (await startApp(nats)).admin.listDeadLetters()).toEqual([]);
  });
});
