import { JetStreamHealthIndicator } from 'nest-jetstream';
import { account, MIB } from '../provisioning/support';
import { isAccepted } from '../storage/support';
import { cliFor } from '../support/cli';
import { startNats } from '../support/nats-server';
import { range, until } from '../support/wait';
import { allFired, describeWithTimers, later, startTimers, waiting } from './support';

const LARGE = 'x'.repeat(0.6 * MIB);

/** The account has room for a large timer, but not for its firing as well, until `makeRoom` is called. */
async function startFullAccount() {
  const nats = await startNats(account(`max_file: ${2 * MIB}`));
  await nats.jsm.streams.add({ name: 'BALLAST' });
  await nats.js.publish('BALLAST', new Uint8Array(0.875 * MIB));
  return { ...nats, makeRoom: () => nats.jsm.streams.purge('BALLAST') };
}

describeWithTimers('a timer that is due while the storage is full', () => {
  it.each([
    ['a named timer', { timer: 't', delay: 0 }],
    ['a delayed message', { id: 'late', delay: 1 }],
  ])('is reported, and fires once when there is room: %s', async (_, options) => {
    const nats = await startFullAccount();
    const app = await startTimers(nats);
    const { id } = await app.publisher.publish('jobs.a', LARGE, { ...options, headers: { tenant: 'a' } });
    const health = async () => (await app.app.get(JetStreamHealthIndicator).check('nats', { stallAfter: '1s' })).nats;

    await until(async () => (await health()).problems.some((text) => /timers of JOBS.*could not set them/.test(text)));
    const status = await cliFor(nats).run('status --stall-after 1s');
    expect(status.stdout + status.stderr).toContain('The timers of JOBS are stalled');
    expect(app.runs).toEqual([]);

    await nats.makeRoom();
    await until(async () => (await app.admin.status()).timers!.waiting === 0 && app.runs.length > 0);
    await until(async () => (await health()).status === 'up');
    expect(app.runs.map(({ ctx, payload }) => [ctx.id, ctx.headers.get('tenant'), payload === LARGE])).toEqual([
      [id, 'a', true],
    ]);
  });

  it('fires before it is replaced, in a service with no worker', async () => {
    const nats = await startFullAccount();
    const { publisher } = await startTimers(nats, {}, { consume: false });
    const first = await publisher.publish('jobs.a', LARGE, { timer: 't', delay: 0 });
    // The server has tried the large timer once a later one has fired.
    await publisher.publish('jobs.b', 0, { timer: 't', delay: 0 });
    const lastOn = (subject: string) => nats.jsm.streams.getMessage('JOBS', { last_by_subj: subject });
    await until(() => lastOn('jobs.b'));
    expect(await lastOn('jobs.a')).toBeNull();
    await nats.makeRoom();

    await publisher.publish('jobs.a', 2, later);

    expect((await lastOn('jobs.a'))?.header.get('Njs-Msg-Id')).toBe(first.id);
  });

  it('is found behind timers that are not due, and fires once although two workers find it', async () => {
    const nats = await startFullAccount();
    const apps = [await startTimers(nats), await startTimers(nats)] as const;
    const [{ publisher }] = apps;
    for (const n of range(50)) await publisher.publish(`jobs.${n}`, n, later);
    await publisher.publish('jobs.a', LARGE, { timer: 't', delay: 0 });
    await until(() => apps.every(({ errors }) => errors.some(({ error }) => /are overdue/.test(error.message))));

    await nats.makeRoom();
    await until(async () => (await apps[0].admin.status()).timers!.waiting === 50);

    const { state } = await nats.jsm.streams.info('JOBS', { subjects_filter: 'jobs.a' });
    expect(state.subjects).toEqual({ 'jobs.a': 1 });
    expect(await waiting(apps[0])).toHaveLength(50);
  });

  it('is set again together with many others, which fire once and in order', async () => {
    const nats = await startFullAccount();
    const app = await startTimers(nats);
    const [numbers, at] = [range(200), Date.now() + 3000];
    await app.publisher.publishMany(numbers.map((n) => ({ subject: `jobs.${n}`, data: n, timer: 't', at })));
    for (const bytes of [100_000, 5000, 100])
      while (await isAccepted(nats.js.publish('BALLAST', new Uint8Array(bytes))));
    await until(() => app.errors.some(({ message }) => /are overdue/.test(message)));

    await nats.makeRoom();

    await allFired(nats, app);
    expect(app.payloads()).toEqual(numbers);
    // Each report stands for one wait for the server's next round of firings.
    expect(app.errors.filter(({ message }) => /were set again/.test(message)).length).toBeLessThan(5);
  });
});
