import { NonRetryableError } from 'nest-jetstream';
import { commandsFor, NO_SERVER } from '../provisioning/billing';
import { deadLetters, handler, startApp } from '../support/app';
import { startNats } from '../support/nats-server';
import { until } from '../support/wait';
import { IN_AN_HOUR, waiting } from './retries';

const NUDGE = '_NJS1.nudge.billing.redrive';

it('runs retries with the printed permissions of an operator or a worker, and names a missing one', async () => {
  const { permissions } = await commandsFor(NO_SERVER).json('manifest');
  const { worker, operator } = permissions;
  const former = { ...operator, publish: operator.publish.filter((subject: string) => !subject.startsWith('$JS.ACK')) };
  const formerWorker = { ...worker, publish: worker.publish.filter((subject: string) => subject !== NUDGE) };
  const users = Object.entries({ worker, operator, former, formerWorker }).map(([user, { publish, subscribe }]) => ({
    user,
    password: user,
    permissions: { publish, subscribe },
  }));
  const nats = await startNats(`authorization { users: ${JSON.stringify(users)} }`, { user: 'worker', pass: 'worker' });
  const as = (user: string, options = {}) =>
    startApp(nats, { service: 'billing', connection: { user, pass: user }, streams: [], ...options });
  const state = { isBroken: true, done: 0 };
  const run = (_: unknown, { attempt }: { attempt: number }) => {
    if (state.isBroken) throw new NonRetryableError('broken');
    if (attempt === 1) throw new Error('bank down');
    state.done++;
  };
  const controllers = [
    handler('orders.plain.*', { durable: 'plain', ...IN_AN_HOUR }, run),
    handler('orders.ordered.{id}', { durable: 'ordered', ordered: { key: 'id', partitions: 2 }, ...IN_AN_HOUR }, run),
  ];
  const app = await as('worker', { controllers, streams: [{ name: 'ORDERS', subjects: ['orders.>'] }] });
  const [cli, formerCli] = [await as('operator'), await as('former')];
  await app.publisher.publish('orders.plain.0', 0);
  await deadLetters(app, 1);
  state.isBroken = false;
  await cli.admin.redrive({ consumer: 'plain' });
  for (const subject of ['plain.1', 'plain.2', 'ordered.1', 'ordered.2'])
    await app.publisher.publish(`orders.${subject}`, 0);
  await Promise.all([waiting(app, 5), waiting(cli, 5)]);

  await expect(formerCli.admin.retryNow('plain', 2)).rejects.toThrow('permission to publish to $JS.ACK.ORDERS.plain.>');
  await expect((await as('formerWorker')).admin.retryNow('ordered', 4)).rejects.toThrow(`to publish to ${NUDGE}`);
  const answers = await Promise.all([
    cli.admin.retryNow('plain', 1),
    cli.admin.retryNow('plain', 2),
    app.admin.retryNow('plain', 3),
    cli.admin.retryNow('ordered', 4),
    app.admin.retryNow('ordered', 5),
  ]);

  expect(answers).toEqual(Array(5).fill(true));
  await until(() => state.done === 5);
  expect([app.errors, cli.errors]).toEqual([[], []]);
});
