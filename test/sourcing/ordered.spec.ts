import type { JetStreamHandlerOptions } from 'nest-jetstream';
import { idle, refusal } from '../startup/refusal';
import { handler, startApp } from '../support/app';
import { startNats } from '../support/nats-server';
import { describeWith } from '../support/server-features';
import { range, until } from '../support/wait';
import { count, jobs, restart, type Retention, send } from './support';

function ordered(retention: Retention, options: JetStreamHandlerOptions = {}, run: (job: number) => unknown = idle) {
  const all = { durable: 'run', ordered: { key: 'key', partitions: 2 }, ...options };
  return { streams: [jobs(retention)], controllers: [handler('jobs.{key}', all, run)] };
}

describeWith('durableSourcing').each(['workqueue', 'interest'] as const)(
  'an ordered handler on a stream with %s retention',
  (retention) => {
    it('gets what was published while it was down, in order, and the stream lets it go', async () => {
      const nats = await startNats();
      const runs: number[] = [];
      const options = ordered(retention, {}, (job) => runs.push(job));
      for (const { app } of await Promise.all(range(3).map(() => startApp(nats, options)))) await app.close();

      await send(nats, 'jobs.a', range(100));
      const { errors, admin } = await startApp(nats, options);

      await until(() => runs.length >= 100);
      await until(async () => (await count(nats, 'JOBS')) === 0);
      expect(runs).toEqual(range(100));
      expect(await nats.jsm.consumers.list('JOBS').next()).toMatchObject([
        {
          name: expect.stringMatching(/^njs1-source-shop-/),
          config: { ack_policy: 'flow_control', filter_subject: 'jobs.*' },
        },
      ]);
      expect([errors, (await admin.status()).consumers[0]!.problems]).toEqual([[], []]);
    });

    it('changes its layout by the steps that the refusal names', async () => {
      const nats = await startNats();
      await (await startApp(nats, ordered(retention))).app.close();
      const runs: number[] = [];
      const next = { ordered: { key: 'key', partitions: 3 } };

      const message = await refusal(nats, ordered(retention, next));

      const [, stream, consumer, startAt] =
        /stream rm (\S+)` and `nats consumer rm JOBS (\S+)`.*startAt: '(\w+)'`, and only then/.exec(message)!;
      await nats.jsm.streams.delete(stream!);
      await nats.jsm.consumers.delete('JOBS', consumer!);
      await startApp(
        nats,
        ordered(retention, { ...next, startAt: startAt as 'new' }, (job) => runs.push(job)),
      );
      await send(nats, 'jobs.a', [1]);
      await until(() => runs.length === 1);
    });
  },
);

describeWith('durableSourcing')("an ordered handler's sourcing consumer", () => {
  const remove = async ({ jsm }: Awaited<ReturnType<typeof startNats>>) =>
    jsm.consumers.delete('JOBS', (await jsm.consumers.list('JOBS').next())[0]!.name);

  const read = async ({ jsm }: Awaited<ReturnType<typeof startNats>>) =>
    (await jsm.consumers.list('JOBS').next()).find(({ name }) => name.startsWith('njs1-source-'))!;

  // While nothing is acked, the server can skip messages when it resumes copying. That is a race, so it is not provoked.
  it('acks its first message before it delivers another, and then gets its usual window', async () => {
    const nats = await startNats();
    await (await startApp(nats, ordered('workqueue'))).app.close();
    await send(nats, 'jobs.of.others', [1]);
    await (await startApp(nats, ordered('workqueue'))).app.close();
    expect(await read(nats)).toMatchObject({ config: { max_ack_pending: 1 }, ack_floor: { stream_seq: 0 } });
    const runs: number[] = [];
    const { errors } = await startApp(
      nats,
      ordered('workqueue', {}, (job) => runs.push(job)),
    );

    await send(nats, 'jobs.a', range(50));

    await until(async () => runs.length === 50 && (await read(nats)).config.max_ack_pending === 1000);
    expect([runs, errors]).toEqual([range(50), []]);
  });

  it('keeps its usual window after a restart', async () => {
    const nats = await startNats();
    await (await startApp(nats, ordered('workqueue'))).app.close();
    await send(nats, 'jobs.a', [1]);
    await until(async () => (await read(nats)).ack_floor.stream_seq === 1);

    await startApp(nats, ordered('workqueue'));

    expect((await read(nats)).config.max_ack_pending).toBe(1000);
  });

  it('is recreated on a work queue', async () => {
    const nats = await startNats();
    const { errors } = await startApp(nats, ordered('workqueue', { ackWait: '500ms' }));

    await remove(nats);
    await restart(nats);

    await until(() => errors.some(({ message }) => message.includes('was missing, and has been recreated')));
  });

  it('is reported as missing on an interest stream', async () => {
    const nats = await startNats();
    const { admin, errors } = await startApp(nats, ordered('interest', { ackWait: '500ms' }));

    await remove(nats);

    expect((await admin.status()).consumers[0]!.problems).toEqual([expect.stringContaining('To accept that gap')]);
    await until(() => errors.some(({ message }) => message.includes('is missing')));
  });

  it('cannot start later in a work queue', async () => {
    expect(await refusal(await startNats(), ordered('workqueue', { startAt: 'new' }))).toContain('Remove `startAt`');
  });
});
