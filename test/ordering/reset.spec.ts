import { type JetStreamHandlerOptions, NonRetryableError } from 'nest-jetstream';
import { allSettled, startApp } from '../support/app';
import { onCleanup } from '../support/cleanup';
import { cliFor } from '../support/cli';
import { startNats } from '../support/nats-server';
import { describeWith } from '../support/server-features';
import { gate, range, until } from '../support/wait';
import { noCopy, parked, publishJobs } from './support';

async function start(options: JetStreamHandlerOptions = {}, before: (job: string) => unknown = () => {}) {
  const nats = await startNats();
  const runs: string[] = [];
  const controller = noCopy(options, async (job) => {
    await before(job);
    runs.push(job);
  });
  const worker = await startApp(nats, { controllers: [controller] });
  return { nats, runs, worker, controller, admin: (await startApp(nats)).admin };
}

describeWith('consumerReset')('a reset of an ordered handler without a copy', () => {
  it('waits for the running handler, and then replays the key in order, with all that the worker held', async () => {
    const { open, opened } = gate();
    const { nats, runs, worker, admin } = await start({}, (job) => job === 'a3' && opened);
    onCleanup(open);
    const jobs = range(20).map((n) => `a${n + 1}`);
    await publishJobs(nats, ...jobs);
    await until(async () => runs.length === 2 && (await admin.status()).consumers[0]!.unsettled === 18);
    const pulled = async () => (await nats.jsm.consumers.info('JOBS', 'run')).num_waiting > 0;

    const resetting = admin.reset('run', { sequence: 1 });
    await until(async () => !(await pulled()) || runs.length > 2);
    open();

    expect(await resetting).toMatchObject({ sequence: 1, from: 4 });
    await until(() => runs.length >= 23);
    await allSettled(nats);
    expect(runs).toEqual(['a1', 'a2', 'a3', ...jobs]);
    expect(worker.errors).toEqual([]);
  });

  it('works from the command line with no worker running, and shows there', async () => {
    const { nats, runs, worker, controller } = await start();
    await publishJobs(nats, 'a1', 'a2');
    await allSettled(nats);
    await worker.app.close();
    const cli = cliFor(nats);

    expect(await cli.json('reset run --sequence 2 --yes')).toMatchObject({ sequence: 2, from: 3 });
    expect((await cli.run('status')).stdout).toContain('run is ordered');
    await startApp(nats, { controllers: [controller] });

    await allSettled(nats);
    expect(runs).toEqual(['a1', 'a2', 'a2']);
  });

  it('is refused while a key is parked', async () => {
    const { nats, worker, admin } = await start({}, () => Promise.reject(new NonRetryableError('no')));
    await publishJobs(nats, 'a1');
    await parked(worker, 1);

    await expect(admin.reset('run', { sequence: 1, force: true })).rejects.toThrow("such as 'a'");
  });

  it('is refused if a key is parked while the worker finishes, and the worker goes on', async () => {
    const { open, opened } = gate();
    const fail = () => opened.then(() => Promise.reject(new NonRetryableError('no')));
    const { nats, runs, admin } = await start({}, (job) => job === 'a1' && fail());
    onCleanup(open);
    await publishJobs(nats, 'a1', 'b1');
    await until(() => runs.length === 1);

    const resetting = admin.reset('run', { sequence: 1 });
    await until(async () => (await nats.jsm.consumers.info('JOBS', 'run')).num_waiting === 0);
    open();

    await expect(resetting).rejects.toThrow('has parked or waiting keys');
    await publishJobs(nats, 'b2');
    await until(() => runs.length === 2);
    expect(runs).toEqual(['b1', 'b2']);
  });

  it.each([
    ['versioned', { ordered: { key: 'key', versioned: true } }],
    ['idempotent', { idempotency: true }],
  ])('skips the finished work of a %s handler, unless told to reprocess', async (_, options) => {
    const { nats, runs, admin } = await start(options);
    await publishJobs(nats, 'a1', 'a2');
    await allSettled(nats);

    await admin.reset('run', { sequence: 1 });
    await allSettled(nats);
    expect(runs).toEqual(['a1', 'a2']);
    await admin.reset('run', { sequence: 1, reprocess: true });
    await allSettled(nats);

    expect(runs).toEqual(['a1', 'a2', 'a1', 'a2']);
  });

  it('needs force to reprocess only the later versions of keys', async () => {
    const { nats, admin } = await start({ ordered: { key: 'key', versioned: true } });
    await publishJobs(nats, 'a1', 'a2');
    await allSettled(nats);

    await expect(admin.reset('run', { sequence: 2, reprocess: true })).rejects.toMatchObject({ code: 'needs-force' });
  });
});
