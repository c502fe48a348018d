import { NonRetryableError } from 'nest-jetstream';
import { allSettled, deadLetters, handler, publishAll, startApp } from '../support/app';
import { cliFor } from '../support/cli';
import { startNats } from '../support/nats-server';
import { startProxy } from '../support/proxy';
import { itWith } from '../support/server-features';
import { until } from '../support/wait';
import { failure, startShop } from './shop';

describe('status', () => {
  it('shows a full ack window as a problem, and exits with 7', async () => {
    const nats = await startNats();
    const options = { durable: 'run', maxAckPending: 1, retry: { backoff: ['1h'] } };
    const app = await startApp(nats, {
      controllers: [handler('jobs.run', options, () => Promise.reject(new Error()))],
    });
    await publishAll(nats, 'jobs.run', [1, 2, 3]);
    await until(async () => (await app.admin.status()).consumers[0]!.lag === 2);

    const { code, stdout } = await cliFor(nats).run('status');

    expect(stdout).toMatch(/^run +JOBS +2 +1 +0 +problem$[^]*^- run: The ack window of run is full/m);
    expect(code).toBe(7);
  });

  it('shows parked keys, which `dlq` finds by --key', async () => {
    const nats = await startNats();
    const fails = () => Promise.reject(new NonRetryableError('no stock'));
    const options = { durable: 'run', ordered: { key: 'key', partitions: 1 } };
    const app = await startApp(nats, { controllers: [handler('jobs.{key}', options, fails)] });
    for (const key of ['a', 'b']) await publishAll(nats, `jobs.${key}`, [1]);
    await deadLetters(app, 2);
    const cli = cliFor(nats);

    const [status, list, reset] = await Promise.all([
      cli.run('status'),
      cli.json('dlq list --key b'),
      cli.run('reset run --yes'),
    ]);

    expect(status.stdout).toMatch(/Keys parked: 2[^]*^ +a +\S+Z +non-retryable +no stock$/m);
    expect(list.letters).toMatchObject([{ key: 'b' }]);
    expect(reset).toMatchObject(failure(5, /`ordered`, and cannot be reset/));
  });

  it('watches with a line for each reading, through an outage, until Ctrl-C', async () => {
    const { nats, fail } = await startShop();
    const proxy = await startProxy(nats.server);
    const watch = cliFor(proxy).start('status --watch --interval 100ms --json');
    const readings = () => (watch.stdout().match(/.*\n/g) ?? []).map((line) => JSON.parse(line));
    await until(() => readings().at(-1)?.deadLetters === 0);

    proxy.drops = ({ subject }) => subject.includes('MSG.GET') && (proxy.cut(), true);
    await until(() => readings().some(({ error }) => error));
    proxy.drops = () => false;
    await fail('run.a');
    await until(() => readings().at(-1).deadLetters === 1);
    const before = watch.stderr();
    watch.child.kill('SIGINT');

    expect(await watch.ended).toMatchObject({ code: 130, stderr: before });
  });

  it('ends quietly when its reader goes away', async () => {
    const { cli } = await startShop();
    const watch = cli.start('status --watch --interval 100ms');
    await until(watch.stdout);

    watch.child.stdout.destroy();

    expect(await watch.ended).toMatchObject({ code: 141, stderr: '' });
  });
});

describe('pause and resume', () => {
  itWith('consumerPause')('hold and release one consumer, but not in a dry run', async () => {
    const { app, cli } = await startShop();
    const paused = async () =>
      (await app.admin.status()).consumers.flatMap((each) => (each.paused ? each.consumer : []));

    expect(await cli.run('pause run --dry-run')).toMatchObject({ code: 0, stdout: 'Would pause run.\n' });
    expect(await paused()).toEqual([]);
    expect(await cli.json('pause run')).toEqual({ consumer: 'run', paused: true, dryRun: false });
    expect(await paused()).toEqual(['run']);
    expect(await cli.run('resume run')).toMatchObject({ code: 0, stdout: 'Resumed run.\n' });
    expect(await paused()).toEqual([]);
  });
});

describe('reset', () => {
  async function startFinished(idempotency: boolean) {
    const nats = await startNats();
    const seen: number[] = [];
    const controllers = [handler('jobs.run', { durable: 'run', idempotency }, (job) => void seen.push(job))];
    const app = await startApp(nats, { controllers });
    for (const job of [1, 2, 3]) await app.publisher.publish('jobs.run', job);
    await allSettled(nats);
    return { nats, app, seen, cli: cliFor(nats) };
  }

  itWith('consumerReset')('replays from a sequence with --reprocess, but not in a dry run or unconfirmed', async () => {
    const { nats, seen, cli } = await startFinished(true);

    const [dry, unasked] = await Promise.all([
      cli.json('reset run --time 1h --reprocess --dry-run'),
      cli.run('reset run --sequence 1 --reprocess'),
    ]);
    const done = await cli.run('reset run --sequence 3 --reprocess --yes');
    await allSettled(nats);

    expect(dry).toEqual({ consumer: 'run', from: 4, sequence: 1, deliveredUpTo: 3, reprocess: true, dryRun: true });
    expect(unasked).toMatchObject(failure(6, /resets run from sequence 4 to 1.*--yes/));
    expect(done).toMatchObject({ code: 0, stdout: expect.stringContaining('Reset run from sequence 4 to 3') });
    expect(seen.slice(3)).toEqual([3]);
  });

  itWith('consumerReset')('says that finished work is skipped, unless it reprocesses', async () => {
    const { cli } = await startFinished(true);

    const [skipping, reprocessing] = await Promise.all([
      cli.run('reset run --sequence 1 --dry-run'),
      cli.run('reset run --sequence 1 --dry-run --reprocess'),
    ]);

    expect(skipping.stdout).toMatch(/skips the work that it has finished; --reprocess/);
    expect(reprocessing.stdout).not.toContain('skips');
  });

  itWith('consumerReset')('passes over unhandled messages only with --force', async () => {
    const { nats, app, cli } = await startFinished(false);
    await app.app.close();
    await publishAll(nats, 'jobs.run', [4, 5]);

    expect(await cli.run('reset run --sequence 5 --yes')).toMatchObject(failure(5, /skip unhandled.*--force/));
    await cli.json('reset run --sequence 5 --yes --force');

    expect(await nats.jsm.consumers.info('JOBS', 'run')).toMatchObject({ num_pending: 1 });
  });
});
