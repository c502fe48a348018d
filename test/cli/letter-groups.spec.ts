import { startFailing } from '../operations/letter-groups';
import { allSettled, handler, startApp } from '../support/app';
import { until } from '../support/wait';
import { failure } from './shop';

it('shows the groups, and lists, redrives and discards one', async () => {
  const { cli, fail, admin, state } = await startFailing();
  await fail('pay.a', 'Order 1 failed', 'Order 2 failed', 'No \u001b[31mstock');
  const { groups } = await cli.json('dlq groups --consumer pay');
  const [failed, stock] = groups.map(({ id }: { id: string }) => id);

  const { stdout } = await cli.run('dlq groups');
  expect(stdout).toMatch(new RegExp(`${failed} +2 +pay +non-retryable .* NonRetryableError: Order … failed`));
  expect(stdout).not.toContain('\u001b');
  expect((await cli.json(['dlq', 'list', '--group', ` ${failed.toUpperCase()}`])).letters).toHaveLength(2);
  state.isMended = true;
  expect(await cli.json(`dlq redrive --group ${failed}`)).toMatchObject({ redriven: 2 });
  expect(await cli.json(`dlq discard --group ${stock} --yes`)).toMatchObject({ discarded: 1 });

  expect(await admin.listDeadLetters()).toEqual([]);
  expect(await cli.run(`dlq redrive --group ${failed}`)).toMatchObject(
    failure(4, /No dead letters found in the group/),
  );
  expect(await cli.run('dlq list --group 12')).toMatchObject(failure(2, /`dlq groups` lists them/));
});

it('takes a key without a consumer, also as the list shows it', async () => {
  const { cli, fail, admin } = await startFailing();
  const long = 'k'.repeat(90);
  const keys = ['plain', 'two\nlines', `a${long}`, `b${long}1`, `b${long}2`];
  await fail('ship.a', ...keys.map((key) => ({ key, error: 'broken' })));
  const rows = (await cli.run('dlq list')).stdout.split('\n');
  const shown = (start: string) => rows.map((row) => row.split(/ +/)[4]).find((key) => key?.startsWith(start))!;

  expect((await cli.json(['dlq', 'list', '--key', shown('two')])).letters).toMatchObject([{ key: 'two\nlines' }]);
  expect(await cli.json(['dlq', 'redrive', '--dry-run', '--key', ' plain '])).toMatchObject({ redriven: 1 });
  expect(await cli.json(['dlq', 'discard', '--dry-run', '--key', shown('a')])).toMatchObject({ discarded: 1 });
  expect(await cli.run(['dlq', 'discard', '--yes', '--key', shown('b')])).toMatchObject(failure(2, /Several parked/));
  expect(await cli.run('dlq redrive --key nobody')).toMatchObject(failure(0, /for the key 'nobody'/));
  expect(await admin.listDeadLetters()).toHaveLength(5);
});

it('does not discard a key that only looks like the given one, when the command is repeated', async () => {
  const { cli, fail, admin } = await startFailing();
  await fail('ship.a', ...['anna', 'anna '].map((key) => ({ key, error: 'broken' })));
  const command = ['dlq', 'discard', '--yes', '--key', 'anna '];
  expect(await cli.json(command)).toMatchObject({ discarded: 1 });
  await until(async () => (await admin.status()).consumers.at(-1)!.ordered!.waitingKeys === 0);

  expect(await cli.run(command)).toMatchObject(failure(2, /No key 'anna ' is parked, but 'anna' is/));
  expect(await admin.listDeadLetters()).toMatchObject([{ key: 'anna' }]);
});

it('discards with --all what the status counts, even if its consumer has no record', async () => {
  const { cli, fail, app, nats } = await startFailing();
  await fail('pay.a', 'broken');
  await fail('ship.a', { key: 'anna', error: 'broken' });
  await app.close();
  await nats.js.publish('_NJS1.dead.shop.letter.forgotten.junk', 'hello');

  expect(JSON.parse((await cli.run('status --json')).stdout).deadLetters).toBe(3);
  expect(await cli.json('dlq discard --all --dry-run')).toMatchObject({ discarded: 3 });
  expect(await cli.json('dlq discard --all --yes')).toMatchObject({ discarded: 3 });
});

it('says that a redrive frees a whole key', async () => {
  const { cli, fail } = await startFailing();
  await fail('ship.a', ...['first', 'second', 'third'].map((error) => ({ key: 'anna', error })));

  expect(await cli.run('dlq redrive --key anna --reason non-retryable --dry-run')).toMatchObject({
    stdout: 'Would redrive 3 dead letters.\n',
    stderr: expect.stringContaining('all 3 of 1 parked key'),
  });
});

it('says that a message with two dead letters runs once', async () => {
  const { cli, fail, admin, nats, app } = await startFailing();
  await fail('pay.a', 'broken');
  const [first] = await admin.listDeadLetters();
  await admin.redrive({ consumer: 'pay' });
  await until(async () => (await admin.listDeadLetters()).some(({ id }) => id !== first!.id));
  await app.close();
  await nats.jsm.consumers.delete('JOBS', 'pay');
  await nats.jsm.streams.purge('KV_njs1-attempts-shop');
  const replay = handler('jobs.pay.*', { durable: 'pay', retry: { attempts: 1 } }, () =>
    Promise.reject(new Error('x')),
  );
  const worker = await startApp(nats, { controllers: [replay] });
  await until(async () => (await worker.admin.listDeadLetters()).length === 2);
  await allSettled(nats);

  for (const flags of [['--dry-run'], []]) {
    expect(await cli.run(['dlq', 'redrive', '--all', ...flags])).toMatchObject({
      stdout: expect.stringContaining(' 1 dead letter.'),
      stderr: expect.stringContaining('leaves out 1 dead letter whose message has another one'),
    });
  }
});
