import { obedient, retry, traceAll, traced } from '../operations/trace-support';
import { commandsFor, NO_SERVER, startBilling } from '../provisioning/billing';
import { deadLetters, handler, startApp } from '../support/app';
import { cliFor } from '../support/cli';
import { startNats } from '../support/nats-server';

it('`services` and `trace` need no service, and are narrowed only by the flag', async () => {
  const nats = await startNats();
  const { run } = obedient();
  const shop = await startApp(nats, { controllers: [handler('jobs.>', { durable: 'run', retry }, run)] });
  await startApp(nats, { service: 'mail', controllers: [handler('jobs.>', { durable: 'send' }, () => {})] });
  await shop.publisher.publish('jobs.42.placed', 'fail', { id: 'first' });
  await shop.publisher.publish('jobs.42.paid', 'die');
  await traced(shop.admin, 'jobs.42.>', ['jobs.42.placed settled retrying', 'jobs.42.paid settled dead-letter']);
  const [cli, bare] = [cliFor(nats), cliFor(nats, { NEST_JETSTREAM_SERVICE: undefined })];

  const [services, missing, all, narrowed, first, typo, glob] = await Promise.all([
    bare.run('services'),
    bare.run('status'),
    cli.run('trace jobs.42.>'),
    cli.json('trace jobs.{id}.paid --service mail --since 1h'),
    bare.run('trace jobs.42.> --limit 1'),
    bare.run('trace jobs.42'),
    bare.run('trace jobs.4*'),
  ]);
  expect(services.stdout).toMatch(/mail +send\nshop +run\n$/);
  expect(missing).toMatchObject({ code: 2, stderr: expect.stringContaining('`nest-jetstream services`') });
  expect(all.stdout).toMatch(/^jobs.42.placed {2}JOBS #1 {2}stored \S+ {2}id first\n.*\n +mail +send +settled\n/);
  expect(all.stdout).toMatch(/shop +run +retrying +1 failed attempt, next try \S+, Error: card declined/);
  expect(all.stdout).toMatch(/shop +run +dead-letter +id 1-\w{8}, /);
  expect(narrowed).toMatchObject({ messages: [{ sequence: 2, handlers: [{ service: 'mail' }] }], next: null });
  expect(typo).toMatchObject({ code: 0, stdout: '', stderr: expect.stringContaining('Did you mean jobs.42.>?') });
  expect(glob).toMatchObject({ code: 0, stderr: expect.stringContaining('wildcard must be a whole token') });
  const [, after] = /--after (\S+)/.exec(first.stderr)!;
  expect(await bare.json(`trace jobs.42.> --after ${after}`)).toMatchObject({ messages: [{ sequence: 2 }] });
});

it.each([
  ['trace jobs..a', /empty token/],
  ['trace jobs.a --limit 201', /at most 200/],
  ['trace jobs.a --after 12', /--after must be a position/],
])('`%s` is refused before it connects', async (line, message) => {
  expect(await cliFor(NO_SERVER).run(line)).toMatchObject({ code: 2, stderr: expect.stringMatching(message) });
});

it('the printed permissions trace their own service, and the notes name what they lack for another', async () => {
  const options = { streams: [{ name: 'ORDERS', subjects: ['orders.>'] }] };
  const users = ['worker', 'operator'].map(async (role) => {
    const { stdout } = await commandsFor(NO_SERVER, { options }).run(`manifest --format permissions --role ${role}`);
    return `{ user: ${role}, password: ${role}\n${stdout} }`;
  });
  const all = ['{ user: admin, password: admin }', ...(await Promise.all(users))].join('\n');
  const root = { user: 'admin', pass: 'admin' };
  const nats = await startNats(`accounts { APP { jetstream: enabled, users: [${all}] } }`, root);
  const worker = await startBilling(nats, { options: { ...options, connection: { user: 'worker', pass: 'worker' } } });
  await startApp(nats, { connection: root, controllers: [handler('jobs.a', {}, () => {})] });
  const cli = cliFor(nats, { NATS_USER: 'operator', NATS_PASSWORD: 'operator' });
  for (const kind of ['plain', 'ordered']) await worker.publisher.publish(`orders.${kind}.1`, kind);
  await traced(worker.admin, 'orders.>', ['orders.plain.1 settled', 'orders.ordered.1 settled']);
  worker.state.isBroken = true;
  for (const kind of ['plain', 'ordered']) await worker.publisher.publish(`orders.${kind}.2`, kind);
  await deadLetters(worker, 2);
  await nats.jsm.streams.purge('ORDERS', { filter: 'orders.plain.2' });

  const expected = [{ handlers: [{ state: 'parked' }] }, { handlers: [{ state: 'dead-letter' }] }];
  const notes = [expect.stringMatching(/^The handlers of shop could not be read: .*MSG\.GET\.KV_njs1-control-shop/)];
  expect(await cli.json('trace orders.*.2')).toMatchObject({ messages: expected, notes });
  expect(await worker.admin.trace('orders.*.2')).toMatchObject({ messages: expected, notes });
  expect(await traceAll(worker.admin, 'jobs.a')).toEqual([]);
  expect((await cli.json('services')).services[1]).toEqual({ service: 'shop', consumers: null });
  expect(worker.errors).toEqual([]);
});
