import { JetStreamHealthIndicator } from 'nest-jetstream';
import { restart } from '../sourcing/support';
import { allSettled, type App, handler, startApp } from '../support/app';
import { type Nats, startNats } from '../support/nats-server';
import { describeWithout } from '../support/server-features';
import { until } from '../support/wait';
import { clearProblem, ordered, publishJobs } from './support';

const health = async ({ app }: App) => (await app.get(JetStreamHealthIndicator).check()).jetstream.problems;
const alarms = ({ errors, logs }: App) =>
  [...errors.map(({ message }) => message), ...logs].filter((line) => /was (made again|deleted|recreated)/.test(line));

/** A restart, an update and another restart. */
async function moveCreatedTime(nats: Nats, ...streams: string[]) {
  const times = () => Promise.all(streams.map(async (name) => (await nats.jsm.streams.info(name)).created));
  const before = await times();
  await restart(nats);
  for (const name of streams) await nats.jsm.streams.update(name, { description: 'updated' });
  await restart(nats);
  expect((await times()).filter((time) => before.includes(time))).toEqual([]);
}

describeWithout('stableCreationTime')("a restart that changes a stream's creation time", () => {
  it('raises no alarm for an ordered handler, whose old and new workers share its partitions', async () => {
    const nats = await startNats();
    const runs: string[] = [];
    const options = { ordered: { key: 'key', partitions: 2 }, ackWait: '1s' };
    const start = () => startApp(nats, { controllers: [ordered(options, (job) => runs.push(job))] });
    const first = await start();
    const [copy] = await nats.jsm.streams.names('_NJS1.partitions.>').next();
    await publishJobs(nats, 'a1', 'a2');
    await until(() => runs.length === 2);
    await allSettled(nats, copy);

    await moveCreatedTime(nats, 'JOBS', copy!);
    const second = await start();
    await until(async () => {
      const { partitions } = (await second.admin.status()).consumers[0]!.ordered!;
      return new Set(partitions.flatMap(({ owner }) => owner ?? [])).size === 2;
    });
    await publishJobs(nats, 'a3', 'a4');
    await until(async () => runs.length >= 4 && (await nats.jsm.streams.info(copy!)).state.messages === 1);

    expect(runs).toEqual(['a1', 'a2', 'a3', 'a4']);
    expect([await health(first), await health(second), alarms(first), alarms(second)]).toEqual([[], [], [], []]);
  });

  it('does not make a consumer that is deleted later start from the beginning', async () => {
    const nats = await startNats();
    const runs: string[] = [];
    await startApp(nats, { controllers: [handler('jobs.>', { durable: 'run' }, (job) => runs.push(job))] });
    await publishJobs(nats, 'a1');
    await allSettled(nats);
    await moveCreatedTime(nats, 'JOBS');
    await publishJobs(nats, 'a2');
    await allSettled(nats);
    await nats.jsm.streams.deleteMessage('JOBS', 1);
    // The worker reads its place again when it reconnects.
    await restart(nats);
    await until(async () => (await nats.jsm.consumers.info('JOBS', 'run')).num_waiting > 0);

    await nats.jsm.consumers.delete('JOBS', 'run');
    await publishJobs(nats, 'a3');

    await until(() => runs.includes('a3'));
    expect(runs).toEqual(['a1', 'a2', 'a3']);
    expect((await nats.jsm.consumers.info('JOBS', 'run')).config.opt_start_seq).toBe(3);
  });

  describe('while no instance runs, and with its older messages gone', () => {
    const streams = [
      { name: 'JOBS', subjects: ['jobs.>'] },
      { name: 'COPY', sources: [{ name: 'JOBS' }] },
    ];
    const copied = (nats: Nats, count: number) =>
      until(async () => (await nats.jsm.streams.info('COPY')).state.last_seq === count, 40_000);

    async function drifted() {
      const nats = await startNats();
      const runs: string[] = [];
      const options = { streams, controllers: [ordered({ stream: 'JOBS' }, (job) => runs.push(job))] };
      const first = await startApp(nats, options);
      await publishJobs(nats, 'a1');
      await until(() => runs.length === 1);
      await copied(nats, 1);
      await first.app.close();
      await moveCreatedTime(nats, 'JOBS');
      await publishJobs(nats, 'a2');
      await copied(nats, 2);
      await nats.jsm.streams.deleteMessage('JOBS', 1);
      return { nats, options, runs };
    }

    it('raises no alarm, as no sequence is used again', async () => {
      const { nats, options, runs } = await drifted();

      const app = await startApp(nats, options);

      await until(() => runs.length === 2);
      expect([await health(app), alarms(app)]).toEqual([[], []]);
    });

    it('asks the operator, and advises no removal, where the copy cannot tell either', async () => {
      const { nats, options } = await drifted();
      await nats.jsm.streams.deleteMessage('COPY', 1);
      const app = await startApp(nats, options);

      const problems = await health(app);

      expect(problems).toEqual([expect.stringContaining('or a restart changed the time')]);
      expect(problems[0]).not.toContain('nats stream rm');
      await clearProblem(nats, problems[0]!);
      expect(await health(app)).toEqual([]);
    });
  });

  it('does not hide an origin that really was recreated, even once its skipped messages are gone', async () => {
    const nats = await startNats();
    const jobs = { name: 'JOBS', subjects: ['jobs.>'] };
    const runs: string[] = [];
    const app = await startApp(nats, {
      streams: [jobs, { name: 'COPY', sources: [{ name: 'JOBS' }] }],
      controllers: [ordered({ stream: 'JOBS', ackWait: '1s' }, (job) => runs.push(job))],
    });
    await publishJobs(nats, 'a1', 'a2');
    await until(async () => runs.length === 2 && (await nats.jsm.streams.info('COPY')).state.messages === 2);

    await nats.jsm.streams.delete('JOBS');
    await nats.jsm.streams.add(jobs).catch(() => nats.jsm.streams.info('JOBS'));
    await publishJobs(nats, 'b1', 'b2');
    const reported = (text: string) => app.errors.some(({ message }) => message.includes(text));
    await until(() => reported('JOBS was deleted and made again') && reported('sequences 1 to 2'));
    await nats.jsm.streams.purge('JOBS');

    expect((await health(app)).toSorted()).toEqual([
      expect.stringContaining('JOBS was made again, and its messages at sequences 1 to 2'),
      expect.stringContaining('JOBS was deleted and made again'),
    ]);
  });
});
