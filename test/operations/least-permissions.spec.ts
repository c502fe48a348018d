import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { JetStreamHealthIndicator } from 'nest-jetstream';
import { orderStream } from '../../lib/core/topology/names';
import { deadLetters, handler, startApp } from '../support/app';
import { startNats } from '../support/nats-server';
import { serverHas } from '../support/server-features';
import { until } from '../support/wait';

/** The permissions that the manual's tables require, for the service `billing` on the stream ORDERS. */
function documented() {
  const manual = readFileSync(join(__dirname, '../../docs/permissions.md'), 'utf8').split('## Optional')[0]!;
  const rows = manual.split('\n').filter((line) => /^\| (`|The stream's)/.test(line));
  const cells = rows.map((row) =>
    row
      // Optional permissions are in parentheses.
      .replace(/\(`[^)]*\)/g, '')
      .split('|')
      .slice(1, -1)
      .map((cell) => cell.match(/(?<=`)[^` ]+(?=`)/g) ?? []),
  );
  const own = new Map(cells.filter((row) => row.length === 3).map(([name, ...rest]) => [name![0]!, rest.flat()]));
  own.set('ORDERS', ['ORDERS']).set('PARTITIONS', [orderStream('billing', 'in-order')]);
  const column = (index: number) =>
    cells
      .filter((row) => row.length === 4)
      .flatMap((row) =>
        row[index]!.map((name) => {
          const [stream, subjects] = own.get(name)!;
          return row[0]![0]?.replace(/\bS\b/, stream!) ?? subjects!;
        }),
      );
  const [inbox, nudges] = ['_INBOX.>', '_NJS1.nudge.billing.*'];
  const worker = ['orders.>', '$JS.API.STREAM.NAMES', ...column(1)];
  return {
    plain: { publish: worker, subscribe: [inbox, nudges] },
    ordered: { publish: [...worker, nudges, ...column(2)], subscribe: [inbox, nudges] },
    operator: { publish: [nudges, ...column(3)], subscribe: [inbox] },
  };
}

it.each([
  ['plain', { durable: 'plain', idempotency: true }],
  ['ordered', { durable: 'in-order', ordered: { key: 'id', partitions: 2 } }],
  ['ordered', { durable: 'direct', ordered: { key: 'id', copy: false } }],
])('a %s worker and an operator do everything with the documented permissions alone (%j)', async (user, options) => {
  const users = Object.entries(documented()).map(([name, permissions]) => ({
    user: name,
    password: name,
    permissions,
  }));
  const nats = await startNats(`max_payload: 8192\nauthorization { users: ${JSON.stringify(users)} }`, {
    user: 'operator',
    pass: 'operator',
  });
  let [isBroken, runs] = [true, 0];
  const controller = handler('orders.{id}', { ...options, retry: { attempts: 2, backoff: [1] } }, () => {
    if (isBroken) throw new Error('broken');
    runs++;
  });
  const worker = await startApp(nats, {
    service: 'billing',
    connection: { user, pass: user },
    streams: [{ name: 'ORDERS', subjects: ['orders.>'] }],
    deadLetters: { maxAge: '1d' },
    controllers: [controller],
  });
  const operator = await startApp(nats, {
    service: 'billing',
    connection: { user: 'operator', pass: 'operator' },
    streams: [],
  });
  const [{ admin }, consumer] = [operator, options.durable];
  // Too large for one letter.
  for (const id of [1, 2]) await worker.publisher.publish(`orders.${id}`, 'x'.repeat(8000));
  const [first] = await deadLetters(operator, 2);
  isBroken = false;

  expect((await admin.groupDeadLetters()).groups).toMatchObject([{ count: 2 }]);
  for (const each of [admin, worker.admin]) expect((await each.status()).deadLetters).toBe(2);
  await admin.discard({ ids: [first!.id] });
  await admin.redrive({ consumer });
  await until(async () => runs === 1 && (await admin.status()).consumers[0]!.redriving === 0);
  if (serverHas('consumerPause')) {
    await admin.pause(consumer);
    await admin.resume(consumer);
  }
  if (serverHas('consumerReset')) {
    if (consumer !== 'in-order') await admin.reset(consumer, { time: new Date(0), reprocess: true });
    await until(() => consumer === 'in-order' || runs === 3);
  }

  expect((await worker.app.get(JetStreamHealthIndicator).check()).jetstream.problems).toEqual([]);
  await worker.app.close();
  expect([...worker.errors, ...operator.errors]).toEqual([]);
});
