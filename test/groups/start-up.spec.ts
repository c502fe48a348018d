import type { JetStreamHandlerOptions } from 'nest-jetstream';
import { startHarness } from '../harness/start';
import { idle, refusal } from '../startup/refusal';
import { handler, startApp } from '../support/app';
import { startNats } from '../support/nats-server';
import { until } from '../support/wait';
import { send, statusOf } from './support';

const group = { key: 'key' };
const controllers = (options: object) => [
  handler('jobs.{key}.run', { durable: 'run', ...options } as JetStreamHandlerOptions, idle),
];

it.each([
  [{ group: true }, /`group` must be an object/],
  [{ group: {} }, /`group.key` must be a subject parameter's name/],
  [{ group: { key: 'tenant' } }, /`group.key` names .tenant., but the subject has no such parameter.* key\./],
  [{ group: { ...group, concurrency: 0 } }, /`group.concurrency` must be a whole number/],
  [{ group: { ...group, rateLimit: { max: 10 } } }, /`group.rateLimit.per` must be a duration/],
  [{ group: { ...group, versioned: true } }, /`group.versioned`/],
  [{ group: { key: () => 'a', partitions: 4 } }, /Remove `group.partitions`/],
  [{ group, ordered: group }, /`group` cannot be combined with `ordered`/],
  [{ group, batch: { size: 2, wait: 5 } }, /`group` cannot be combined with `batch`/],
  [{ group, broadcast: true }, /`group` cannot be combined with `broadcast`/],
  [{ group, rateLimit: { max: 1, per: '1s' } }, /`group` cannot be combined with `rateLimit`.*`group.rateLimit`/],
  [{ group, transactional: 'staged' }, /`group` cannot be combined with `transactional: 'staged'`/],
  [{ group, bind: true }, /`group` needs consumers of its own/],
])('the options %j are refused by name', async (options, problem) => {
  const starting = startHarness({ controllers: controllers(options) });

  await expect(starting).rejects.toThrow(problem);
  await expect(starting).rejects.toThrow('TestController.handle');
});

it('a handler switches off a `group` that `defaults` sets', async () => {
  const defaults = { group: { ...group, rateLimit: { max: 1, per: '1h' } } };
  const harness = await startHarness({ defaults, controllers: controllers({ group: false }) });

  await harness.publish('jobs.a.run');

  expect(await harness.publish('jobs.a.run')).toMatchObject([{ status: 'acked' }]);
});

it.each([
  ['added', {}, { group }, 'it had no `group` before'],
  ['removed', { group }, {}, 'it had `group` before'],
  ['removed, with no copy', { group: { ...group, copy: false } }, {}, 'it had `group` before'],
  ['replaced by `ordered`', { group }, { ordered: group }, 'it had `group` before'],
  ['put in place of `ordered`', { ordered: group }, { group }, 'it had `ordered` before'],
  ['given more partitions', { group }, { group: { ...group, partitions: 32 } }, 'it had 16 partitions'],
])('a start that would replay or strand messages is refused when `group` is %s', async (_, before, after, change) => {
  const nats = await startNats();
  await (await startApp(nats, { controllers: controllers(before) })).app.close();

  expect(await refusal(nats, { controllers: controllers(after) })).toContain(change);
});

it('a start without `group` is refused while backlogs are left, even after the partition stream is removed', async () => {
  const nats = await startNats();
  const app = await startApp(nats, {
    controllers: controllers({ group: { ...group, rateLimit: { max: 1, per: '1h' } } }),
  });
  await send(nats, 'acme', 3);
  await until(async () => (await statusOf(app)).groups!.backlog === 2);
  await app.app.close();
  const withoutGroup = () => refusal(nats, { controllers: controllers({ startAt: 4 }) });

  expect(await withoutGroup()).toMatch(/groups such as .acme. still have a backlog/);
  await nats.jsm.streams.delete((await nats.jsm.streams.names('_NJS1.partitions.>').next())[0]!);
  expect(await withoutGroup()).toMatch(/still have a backlog/);
});

it('a start that adds `group` needs `startAt`, so that it does not replay the stream', async () => {
  const nats = await startNats();
  await (await startApp(nats, { controllers: controllers({}) })).app.close();
  await send(nats, 'acme', 1);
  await nats.jsm.consumers.delete('JOBS', 'run');

  expect(await refusal(nats, { controllers: controllers({ group }) })).toMatch(/`group` has changed.*Set `startAt`/);
});
