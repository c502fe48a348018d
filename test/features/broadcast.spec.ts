import { JetStreamHealthIndicator } from 'nest-jetstream';
import { startHarness } from '../harness/start';
import { refusal } from '../startup/refusal';
import { allSettled, deadLetters, handler, publishAll, startApp } from '../support/app';
import { type Nats, startNats } from '../support/nats-server';
import { until } from '../support/wait';
import { startWorker } from '../support/worker';

const consumers = async ({ jsm }: Nats) => (await jsm.consumers.list('JOBS').next()).map(({ name }) => name);

async function startInstance(nats: Nats, failures = 0) {
  const runs: string[] = [];
  const options = { broadcast: true, retry: { attempts: 3, backoff: [10] } };
  const controller = handler('jobs.run', options, (n, { attempt }) => {
    runs.push(`${n}/${attempt}`);
    if (attempt <= failures) throw new Error('down');
  });
  return { runs, ...(await startApp(nats, { controllers: [controller] })) };
}

describe('a broadcast', () => {
  it('delivers to every instance all that is published since it started, with attempts of its own', async () => {
    const nats = await startNats();
    await publishAll(nats, 'jobs.run', [0]);
    const first = await startInstance(nats);
    await publishAll(nats, 'jobs.run', [1]);
    const flaky = [await startInstance(nats, 2), await startInstance(nats, 2)];

    await publishAll(nats, 'jobs.run', [2]);
    await allSettled(nats);

    expect(first.runs).toEqual(['1/1', '2/1']);
    for (const { runs } of flaky) expect(runs).toEqual(['2/1', '2/2', '2/3']);
  });

  it('removes its consumer at shutdown, and loses it soon after a kill', async () => {
    const nats = await startNats();
    const { app, errors } = await startInstance(nats);
    const worker = await startWorker({ url: nats.url, handler: { broadcast: true, ackWait: '500ms' } });
    expect(await consumers(nats)).toHaveLength(2);

    await app.close();
    expect([(await consumers(nats)).length, errors]).toEqual([1, []]);
    worker.signal('SIGKILL');
    await until(async () => (await consumers(nats)).length === 0);
  });

  it('misses nothing when its consumer has expired while it runs', async () => {
    const nats = await startNats();
    const { runs, app } = await startInstance(nats);

    await nats.jsm.consumers.delete('JOBS', (await consumers(nats))[0]!);
    await publishAll(nats, 'jobs.run', [1]);
    await until(() => runs.length === 1);

    expect((await app.get(JetStreamHealthIndicator).check()).jetstream.status).toBe('up');
  });

  it('makes one dead letter however many instances fail, which can be discarded but not redriven', async () => {
    const nats = await startNats();
    const [first] = [await startInstance(nats, 3), await startInstance(nats, 3)];
    const { admin } = await startApp(nats);
    await publishAll(nats, 'jobs.run', [1]);
    await allSettled(nats);

    const [{ consumer }, ...others] = (await deadLetters(first!, 1)) as any;
    expect([others, (await admin.status()).consumers]).toMatchObject([[], [{ consumer, lag: 0 }]]);
    await expect(admin.redrive({ consumer })).rejects.toThrow('is a `broadcast`');
    expect((await admin.discard({ consumer, all: true })).discarded).toBe(1);
  });

  it('is refused on a work queue', async () => {
    const streams = [{ name: 'JOBS', subjects: ['jobs.>'], retention: 'workqueue' as const }];
    const controllers = [handler('jobs.run', { broadcast: true }, () => {})];

    expect(await refusal(await startNats(), { streams, controllers })).toContain('`broadcast` cannot read stream JOBS');
  });

  it('works in the harness', async () => {
    const harness = await startHarness({ controllers: [handler('jobs.run', { broadcast: true }, () => {})] });

    const [handled] = await harness.publish('jobs.run');

    expect([handled, ...(await harness.redeliver(handled!))]).toMatchObject([{ status: 'acked' }, { status: 'acked' }]);
  });
});
