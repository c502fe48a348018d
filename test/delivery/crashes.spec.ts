import { allSettled, publishAll, startApp } from '../support/app';
import { startNats } from '../support/nats-server';
import { range, sorted, until } from '../support/wait';
import { spawnWorker, startWorker, type Worker } from '../support/worker';

describe('a killed worker', () => {
  it('leaves its job to another, with no attempt spent', async () => {
    const nats = await startNats();
    const config = { url: nats.url, handler: { ackWait: '500ms', retry: { attempts: 1 } } };
    const first = await startWorker(config);
    await publishAll(nats, 'jobs.run', [{ n: 1, waitsForSignal: true }]);
    await first.until('start');
    first.signal('SIGKILL');

    const second = await startWorker(config);
    second.signal('SIGUSR2');
    await allSettled(nats);

    expect(second.seen('start')).toMatchObject([{ n: 1, attempt: 1 }]);
  });
});

describe('a message that kills its worker every time', () => {
  it('becomes one dead letter, and the messages that died beside it finish', async () => {
    const nats = await startNats();
    const jobs = range(9).map((n) => (n === 4 ? { n, millis: 20, killsWorker: true } : { n, millis: 150 }));
    await publishAll(nats, 'jobs.run', jobs);
    const workers: Worker[] = [];

    await until(async () => {
      if (workers.at(-1)?.hasExited ?? true)
        workers.push(spawnWorker({ url: nats.url, handler: { ackWait: '500ms' } }));
      const [consumer] = await nats.jsm.consumers.list('JOBS').next();
      return consumer && consumer.num_pending + consumer.num_ack_pending === 0;
    }, 50_000);

    const seen = (event: string) => workers.flatMap((worker) => worker.seen(event).map(({ n }) => n));
    const { admin } = await startApp(nats);
    expect(await admin.listDeadLetters()).toMatchObject([{ sequence: 5, reason: 'crashed' }]);
    expect(sorted([...new Set(seen('end'))])).toEqual([0, 1, 2, 3, 5, 6, 7, 8]);
    expect(seen('start').filter((n) => n === 4)).toHaveLength(3);
  });
});
