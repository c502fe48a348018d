import { healthOf } from '../storage/support';
import { deadLetters, startApp } from '../support/app';
import { cliFor } from '../support/cli';
import { startNats } from '../support/nats-server';
import { serverHas } from '../support/server-features';
import { until } from '../support/wait';
import type { BillingConfig } from '../workers/billing-module';
import { applicationFile, billingRefusal, commandsFor, MODULE, NO_SERVER, startBilling } from './billing';
import { account, MIB, streamsOf, topologyOf } from './support';

const ORDERS = { name: 'ORDERS', subjects: ['orders.>'] };
const VERIFY: BillingConfig = { options: { provision: 'verify' } };
const ADMIN = { NATS_USER: 'admin', NATS_PASSWORD: 'admin' };

describe.each([
  ['verify', 'limits', ''],
  ['verify', 'limits', `jetstream { max_bytes_required: true, max_ack_pending: 50, max_file: ${256 * MIB} }`],
  ...(serverHas('durableSourcing') ? ([['verify', 'workqueue', '']] as const) : []),
  ['apply', 'limits', ''],
] as const)("with `provision: '%s'` on a %s stream %s", (provision, retention, limits) => {
  it('a worker and an operator do everything with the printed permissions alone', async () => {
    const canDelay = serverHas('reliableSourcing');
    const config: BillingConfig = {
      options: { provision, streams: [{ ...ORDERS, retention, allow_msg_schedules: canDelay || undefined }] },
      handlers: retention === 'limits' ? { 'orders.all': { broadcast: true } } : {},
    };
    const users = ['worker', 'operator'].map(async (role) => {
      const { stdout } = await commandsFor(NO_SERVER, config).run(`manifest --format permissions --role ${role}`);
      return `{ user: ${role}, password: ${role}\n${stdout} }`;
    });
    const all = ['{ user: admin, password: admin }', ...(await Promise.all(users))].join('\n');
    const nats = await startNats(`accounts { APP { ${limits || 'jetstream: enabled'}, users: [${all}] } }`, {
      user: 'admin',
      pass: 'admin',
    });
    if (provision === 'verify') await commandsFor(nats, config, ADMIN).json('apply');
    const provisioned = await topologyOf(nats);
    const worker = await startBilling(nats, {
      ...config,
      options: { ...config.options, connection: { user: 'worker', pass: 'worker' } },
    });
    const { publisher, state } = worker;
    const operator = cliFor(nats, {
      NATS_USER: 'operator',
      NATS_PASSWORD: 'operator',
      NEST_JETSTREAM_SERVICE: 'billing',
    });

    const kinds = ['plain', 'once', 'ordered'];
    for (const kind of kinds) await publisher.publish(`orders.${kind}.1`, kind);
    await publisher.publish('orders.plain.1', 'later', canDelay ? { delay: '1s' } : {});
    await until(() => state.done.length === 4);
    state.isBroken = true;
    // Too large for one dead letter.
    for (const kind of [...kinds, 'plain']) await publisher.publish(`orders.${kind}.2`, kind.padEnd(MIB - 200));
    await deadLetters(worker, 4);
    const [first] = (await operator.json('dlq list')).letters;
    state.isBroken = false;
    await operator.json(`dlq discard ${first.id} -y`);
    await operator.json('dlq redrive --all -y');
    await until(() => state.done.length === 7);
    if (serverHas('consumerPause')) for (const verb of ['pause', 'resume']) await operator.json(`${verb} ordered`);
    if (serverHas('consumerReset') && retention === 'limits') await operator.json('reset once --sequence 1 -y');

    expect((await nats.nc.request('prices.get', '{}')).json()).toBe(42);
    expect(await operator.run('status')).toMatchObject({ code: 0, stderr: '' });
    expect(await healthOf(worker)).toMatchObject({ status: 'up' });
    await worker.app.close();
    expect(worker.errors).toEqual([]);
    if (provision === 'apply') return;
    expect(names(await topologyOf(nats))).toEqual(names(provisioned));
    const { jsm } = await nats.server.connect({ user: 'worker', pass: 'worker' });
    await expect(jsm.streams.update('ORDERS', { max_msgs: 1 })).rejects.toThrow(/permission/i);
  });
});

it('the printed permissions cover the dead letters of a service with no ordered handler', async () => {
  const config: BillingConfig = { ordered: { ordered: undefined } };
  const file = applicationFile(
    `exports.AppModule = load(${JSON.stringify(MODULE)}).billingModule({ ordered: { ordered: undefined } }).module;`,
  );
  const { permissions } = await cliFor(NO_SERVER).json(['manifest', '--module', file]);
  const users = ['worker', 'operator'].map((user) => {
    const { publish, subscribe } = permissions[user];
    return { user, password: user, permissions: { publish, subscribe } };
  });
  const nats = await startNats(`authorization { users: ${JSON.stringify(users)} }`, { user: 'worker', pass: 'worker' });
  const worker = await startBilling(nats, { ...config, options: { connection: { user: 'worker', pass: 'worker' } } });
  const connection = { user: 'operator', pass: 'operator' };
  const operator = await startApp(nats, { service: 'billing', streams: [], connection });
  worker.state.isBroken = true;
  for (const id of [1, 2]) await worker.publisher.publish(`orders.plain.${id}`, 'job');

  const [first] = await deadLetters(worker, 2);
  worker.state.isBroken = false;
  for (const { admin } of [worker, operator])
    expect((await admin.groupDeadLetters()).groups).toMatchObject([{ count: 2 }]);
  await operator.admin.discard({ ids: [first!.id] });
  await operator.admin.redrive({ consumer: 'plain' });

  await until(() => worker.state.done.length === 1);
  expect([await operator.admin.listDeadLetters(), worker.errors, operator.errors]).toEqual([[], [], []]);
});

it('an operator whose permissions have another inbox is told of the flag', async () => {
  const operator = '{ user: operator, password: operator, permissions: { subscribe: "_INBOX_billing.>" } }';
  const nats = await startNats(`authorization { users: [{ user: admin, password: admin }, ${operator}] }`, {
    user: 'admin',
    pass: 'admin',
  });

  expect(await cliFor(nats).run('status --user operator --password operator')).toMatchObject({
    code: 5,
    stderr: expect.stringContaining('--inbox-prefix'),
  });
});

const names = (topology: Awaited<ReturnType<typeof topologyOf>>) =>
  topology.map(({ config, consumers }) => [config, consumers.map((each) => each.config.name)]);

describe('`plan`', () => {
  it('lists all that is missing and changes nothing, and passes after `apply`', async () => {
    const nats = await startNats();
    const commands = commandsFor(nats);

    const before = await commands.run('plan');

    expect(before).toMatchObject({ code: 7, stdout: expect.stringMatching(/\n16 differences\.\n$/) });
    expect(before.stdout).toContain(
      'Consumer plain on stream njs1-redrive-billing (redrives to Orders.plain) is missing.',
    );
    expect(await streamsOf(nats)).toEqual([]);
    expect((await commands.json('apply')).applied).toHaveLength(16);
    expect(await commands.json('plan')).toEqual({ service: 'billing', differences: [], problems: [] });
    expect((await commands.json('apply')).applied).toEqual([]);
  });

  it('shows each changed field, which `apply` then changes, and nothing is deleted', async () => {
    const nats = await startNats();
    await commandsFor(nats, { handlers: { 'orders.old': { durable: 'old' } } }).json('apply');
    await nats.js.publish('orders.old', '1');
    const commands = commandsFor(nats, {
      options: { streams: [{ ...ORDERS, max_msgs: 10 }], deadLetters: { maxAge: '1d' } },
      ordered: { ackWait: '5s' },
    });

    const { code, stdout } = await commands.run('plan');

    expect(code).toBe(7);
    expect(stdout).toContain('Stream ORDERS (declared in `streams`) is different: change `max_msgs` from -1 to 10.');
    expect(stdout).toMatch(/Stream njs1-dead-billing .* `max_age` from 0 to/);
    expect(stdout).toMatch(/Consumer ordered-p1 .* `ack_wait` from 30s to 5s\./);
    expect((await commands.run('apply')).stdout).toMatch(
      /^Updated consumer ordered on stream njs1-redrive-billing: change `ack_wait`/m,
    );
    expect(await commands.run('plan')).toMatchObject({ code: 0 });
    expect(await nats.jsm.consumers.info('ORDERS', 'old')).toMatchObject({ num_pending: 1 });
  });

  it("takes defaults that the server's limits have lowered as they are", async () => {
    const nats = await startNats(
      `jetstream { limits { max_ack_pending: 90, duplicate_window: 9s } }\n${account('max_bytes_required: true, max_ack_pending: 40')}`,
    );
    const config = { options: { deadLetters: { maxAge: '1d' } } };
    await commandsFor(nats, config).json('apply');

    expect(await commandsFor(nats, config).run('plan')).toMatchObject({ code: 0 });
    await startBilling(nats, { options: { ...config.options, provision: 'verify' } });
  });

  it("uses the module's own servers if no flag names any", async () => {
    const nats = await startNats('authorization { users: [{ user: admin, password: admin }] }', {
      user: 'admin',
      pass: 'admin',
    });
    const config = { options: { connection: { servers: nats.url, user: 'worker', pass: 'wrong' } } };

    expect(await commandsFor({ url: '' }, config, ADMIN).run('plan')).toMatchObject({ code: 7 });
    expect(await commandsFor({ url: '' }, config).run('plan')).toMatchObject({ code: 3 });
  });

  it("gives the module's user to the server in NATS_URL only if that is the module's server", async () => {
    const login = { user: 'admin', pass: 'admin' };
    const nats = await startNats('authorization { users: [{ user: admin, password: admin }] }', login);
    const plan = (servers: string) => commandsFor(nats, { options: { connection: { servers, ...login } } }).run('plan');

    expect(await plan(nats.url)).toMatchObject({ code: 7 });
    expect(await plan(NO_SERVER.url)).toMatchObject({ code: 3 });
  });

  it('keeps what the application logs in the background out of its JSON', async () => {
    const nats = await startNats();
    const file = applicationFile(`
      exports.AppModule = AppModule;
      require('node:diagnostics_channel').subscribe('net.client.socket', () => console.log('Connecting'));`);

    const { stdout, stderr } = await cliFor(nats).run(['plan', '--json', '--module', file]);

    expect(JSON.parse(stdout).service).toBe('billing');
    expect(stderr).toContain('Connecting');
  });
});

describe('`apply`', () => {
  it('changes nothing if the account cannot hold everything, the redrive stream included', async () => {
    const nats = await startNats(account('max_streams: 8'));

    const result = await commandsFor(nats).run('apply');

    expect(result).toMatchObject({
      code: 5,
      stdout: expect.stringMatching(/needs 9 more stream.*Nothing was changed/s),
    });
    expect(await streamsOf(nats)).toEqual([]);
  });

  it('refuses what a start would refuse, such as another number of partitions', async () => {
    const nats = await startNats();
    await commandsFor(nats).json('apply');
    const before = await topologyOf(nats);

    const result = await commandsFor(nats, { ordered: { ordered: { key: 'id', partitions: 3 } } }).run('apply');

    expect(result).toMatchObject({ code: 5, stderr: expect.stringContaining('it had 2 partitions, and now has 3') });
    expect(await topologyOf(nats)).toEqual(before);
  });

  it('names a bucket that was made so that workers cannot delete from it', async () => {
    const nats = await startNats();
    const bucket = {
      name: 'KV_njs1-attempts-billing',
      subjects: ['$KV.njs1-attempts-billing.>'],
      max_msgs_per_subject: 1,
    };
    await nats.jsm.streams.add({ ...bucket, deny_delete: true });

    const result = await commandsFor(nats).run('apply');

    expect(result).toMatchObject({
      code: 5,
      stdout: expect.stringMatching(/attempts-billing .*`deny_delete` from true to false/),
    });
  });

  it("makes the stream for the advisories of a bound consumer's `max_deliver`", async () => {
    const nats = await startNats();
    await nats.jsm.streams.add(ORDERS);
    await nats.jsm.consumers.add('ORDERS', {
      durable_name: 'theirs',
      ack_policy: 'explicit',
      max_deliver: 3,
      filter_subject: 'orders.theirs',
    });
    const config = { ...VERIFY, handlers: { 'orders.theirs': { durable: 'theirs', bind: true } } };

    expect(await billingRefusal(nats, config)).toMatch(/Stream njs1-advisories-\w+ .* is missing/);
    await commandsFor(nats, config).json('apply');

    expect((await startBilling(nats, config)).errors).toEqual([]);
  });
});

describe("`provision: 'verify'`", () => {
  it.each([
    ['nothing exists', [], 16],
    ['the declared stream exists', [ORDERS], 15],
  ])('names everything in one error, and creates nothing, if %s', async (_, existing, missing) => {
    const nats = await startNats();
    for (const stream of existing) await nats.jsm.streams.add(stream);

    const message = await billingRefusal(nats, VERIFY);

    expect(message.match(/^- .* is missing\.$/gm)).toHaveLength(missing);
    expect(message).toContain('nest-jetstream apply');
    expect(await streamsOf(nats)).toHaveLength(existing.length);
  });

  it('names a handler with no stream and a changed field together', async () => {
    const nats = await startNats();
    await commandsFor(nats).json('apply');
    const before = await topologyOf(nats);

    const message = await billingRefusal(nats, {
      ...VERIFY,
      ordered: { maxAckPending: 10 },
      handlers: { 'mail.send': {} },
    });

    expect(message).toMatch(/no stream holds the subject mail.send.*ordered-p0 .*`max_ack_pending` from 10000 to 5/s);
    expect(await topologyOf(nats)).toEqual(before);
  });

  it('recreates nothing that is lost later, says so, and goes on once `apply` has', async () => {
    const nats = await startNats();
    await commandsFor(nats).json('apply');
    const app = await startBilling(nats, VERIFY);

    await nats.jsm.consumers.delete('ORDERS', 'plain');
    await nats.jsm.streams.delete('KV_njs1-idempotency-billing');
    for (const kind of ['plain', 'once']) await app.publisher.publish(`orders.${kind}.1`, kind);

    for (const lost of ['consumer plain', 'stream KV_njs1-idempotency-billing']) {
      await until(() => app.errors.some(({ message }) => message.includes(`this service may not create the ${lost}`)));
    }
    expect((await healthOf(app)).problems).toEqual(
      expect.arrayContaining([
        'Consumer plain is gone.',
        expect.stringContaining('KV_njs1-idempotency-billing is gone'),
      ]),
    );
    expect((await commandsFor(nats).json('apply')).applied).toHaveLength(2);
    await until(() => app.state.done.length === 2);
  });

  it('does not recreate a lost stream for a publish', async () => {
    const nats = await startNats();
    await nats.jsm.streams.add(ORDERS);
    const { publisher } = await startBilling(nats, { options: { provision: 'verify', consume: false } });
    await nats.jsm.streams.delete('ORDERS');

    await expect(publisher.publish('orders.plain.1', 1)).rejects.toThrow('may not create the stream ORDERS');

    expect(await streamsOf(nats)).toEqual([]);
  });

  it("with `connect: 'background'`, publishes at once, and starts its handlers after `apply`", async () => {
    const nats = await startNats();
    await nats.jsm.streams.add(ORDERS);
    const app = await startBilling(nats, { options: { provision: 'verify', connect: 'background' } });

    await app.publisher.publish('orders.plain.1', 'job');
    await until(async () =>
      (await healthOf(app)).problems.some((problem) => problem.includes('njs1-dead-billing (dead letters) is missing')),
    );
    await commandsFor(nats).json('apply');

    await until(() => app.state.done.length === 1);
  });
});
