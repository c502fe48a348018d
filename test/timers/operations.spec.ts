import { join } from 'node:path';
import { startLeaf } from '../network/domains-support';
import { handler, startApp } from '../support/app';
import { cliFor } from '../support/cli';
import { startNats } from '../support/nats-server';
import { startProxy } from '../support/proxy';
import { until } from '../support/wait';
import { startMetrics } from '../telemetry/support';
import { describeWithTimers, JOBS, later, startTimers, waiting } from './support';

describeWithTimers('waiting timers', () => {
  it('are counted in the status and the gauge, and listed by the command line', async () => {
    const nats = await startNats();
    const metrics = startMetrics();
    const { publisher } = await startTimers(nats);
    await startApp(nats, { service: 'other', streams: [{ ...JOBS, name: 'THEIRS', subjects: ['theirs'] }] });
    const at = `${new Date().getUTCFullYear() + 2}-03-01T10:00:00Z`;
    await publisher.publish('jobs.a', 1, { timer: 'red \x1b[31m', at });
    await publisher.publish('jobs.b', 2, { at });
    await publisher.publish('jobs.c', 3, later);
    await publisher.publish('theirs', 4, later);
    await publisher.cancel('jobs.c', 't');
    const cli = cliFor(nats);

    const [status, first, rest, theirs, elsewhere, tooMany] = await Promise.all([
      cli.run('status'),
      cli.run('timers --limit 1'),
      cli.json('timers --after JOBS:1'),
      cli.json('timers --stream THEIRS --subject theirs --timer t'),
      cli.run('timers --subject theirs'),
      cli.run('timers --limit 10001'),
    ]);

    expect(status.stdout).toMatch(/STREAM +WAITING TIMERS\nJOBS +2\n\n/);
    expect(first.stdout).toMatch(new RegExp(`\nJOBS +jobs.a +red \\\\x1b\\[31m +${at} +\\S+\n$`));
    expect(first.stderr).toContain('--after JOBS:1');
    expect(rest).toMatchObject({ timers: [{ subject: 'jobs.b', timer: null }], next: null });
    expect([theirs.timers, tooMany.code]).toMatchObject([[{ stream: 'THEIRS' }], 2]);
    expect(elsewhere.stderr).toMatch(/No timers found in the streams of the service's handlers.*--stream/);
    const shop = { 'nest_jetstream.service': 'shop' };
    await metrics.reaches('nest_jetstream.timers.waiting', shop, 2);
  });

  it('are set, replaced, cancelled and listed with the printed permissions, which allow no purge', async () => {
    const streams = [{ ...JOBS, name: 'ORDERS', subjects: ['orders.>'] }, JOBS];
    const env = { BILLING: JSON.stringify({ options: { streams } }), NEST_JETSTREAM_SERVICE: undefined };
    const module = join(__dirname, '../../build/workers/billing-module.js');
    const { permissions } = await cliFor({ url: 'nats://127.0.0.1:1' }).json(['manifest', '--module', module], env);
    const users = ['worker', 'operator'].map((user) => {
      const { publish, subscribe } = permissions[user];
      return { user, password: user, permissions: { publish, subscribe } };
    });
    const login = (user: string) => ({ user, pass: user });
    const nats = await startNats(`authorization { users: ${JSON.stringify(users)} }`, login('operator'));
    const runs: unknown[] = [];
    const controllers = [handler('orders.plain.*', { durable: 'plain' }, (n) => runs.push(n))];
    const { publisher, errors } = await startApp(nats, {
      service: 'billing',
      connection: login('worker'),
      streams,
      controllers,
    });
    const operator = await startApp(nats, { service: 'billing', connection: login('operator'), streams: [] });

    for (const subject of ['jobs.a', 'jobs.a', 'jobs.b', 'orders.plain.1']) await publisher.publish(subject, 1, later);
    expect(await publisher.cancel('jobs.b', 't')).toBe(true);
    await publisher.publish('orders.plain.2', 2, { timer: 't', at: '2020-01-01' });
    expect(await publisher.cancel('orders.plain.2', 't')).toBe(false);

    expect((await operator.admin.listTimers({ stream: 'JOBS' })).timers).toMatchObject([{ subject: 'jobs.a' }]);
    expect((await operator.admin.status()).timers).toEqual({ waiting: 1, streams: [{ stream: 'ORDERS', waiting: 1 }] });
    expect(permissions.worker.publish.filter((each: string) => /(PURGE|DELETE)\.JOBS/.test(each))).toEqual([]);
    expect(errors).toEqual([]);
  });

  it('are found for an operator who may not list streams, and a denied listing is not empty', async () => {
    const denials = { admin: [], operator: ['$JS.API.STREAM.NAMES'], blind: ['$JS.API.STREAM.INFO.JOBS'] };
    const users = Object.entries(denials).map(([user, deny]) => ({
      user,
      password: user,
      permissions: { publish: { allow: ['>'], deny } },
    }));
    const login = (user: string) => ({ user, pass: user });
    const nats = await startNats(`authorization { users: ${JSON.stringify(users)} }`, login('admin'));
    const { publisher } = await startTimers(nats, {}, { connection: login('admin') });
    const operator = await startApp(nats, { connection: login('operator'), streams: [] });
    const blind = await startApp(nats, { connection: login('blind'), streams: [] });

    await publisher.publish('jobs.a', 1, later);

    expect(await waiting(operator)).toMatchObject([{ subject: 'jobs.a' }]);
    expect([(await operator.admin.status()).timers, operator.errors]).toMatchObject([{ waiting: 1 }, []]);
    await expect(waiting(blind)).rejects.toThrow('$JS.API.STREAM.INFO.JOBS');
    expect(await blind.admin.status()).not.toHaveProperty('timers');
  });

  it('work in the JetStream domain of a hub, with messages that nearly fill max_payload', async () => {
    const { leaf } = await startLeaf();
    const app = await startTimers(leaf, {}, { jetstream: { domain: 'hub' } });
    const large = 'x'.repeat(1024 * 1024 - 400);

    for (const subject of ['jobs.a', 'jobs.a', 'jobs.b']) await app.publisher.publish(subject, large, later);
    expect(await app.publisher.cancel('jobs.b', 't')).toBe(true);
    expect(await waiting(app)).toMatchObject([{ subject: 'jobs.a' }]);
    await app.publisher.publish('jobs.a', large, { timer: 't', delay: 0 });

    await until(() => app.runs.length === 1);
    expect([app.payloads()[0] === large, app.errors]).toEqual([true, []]);
  });
});

it('asks nothing about timers for a service whose streams allow no schedules', async () => {
  const proxy = await startProxy((await startNats()).server);
  const worker = await startApp(proxy, { controllers: [handler('jobs.>', {}, () => {})] });
  const operator = await startApp(proxy, { streams: [] });

  for (const { admin } of [worker, operator]) expect(await admin.status()).not.toHaveProperty('timers');

  expect(proxy.sent.filter(({ subject, body }) => `${subject}${body}`.includes('_NJS1.delayed'))).toEqual([]);
});
