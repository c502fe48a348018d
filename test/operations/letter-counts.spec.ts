import { startApp } from '../support/app';
import { startNats } from '../support/nats-server';
import { range } from '../support/wait';
import { startFailing } from './letter-groups';
import { brokerOf, failJobs, measure } from './many-letters';

it('estimates the count if many keys are parked while as many wait, and has no problem', async () => {
  const { startOperator } = await failJobs(await startNats(), { count: 600, keys: 600 });
  const { admin } = await startOperator();
  const letters = await admin.listDeadLetters({ limit: 290 });
  await admin.redrive({ ids: letters.map(({ id }) => id) });

  expect(await admin.status()).toMatchObject({ deadLetters: 310, deadLettersAreEstimated: true, problems: [] });
});

it('reads only the first messages of a long backlog, if the NATS user may not let the server count them', async () => {
  const deny = ['njs1-backlog-shop', 'KV_njs1-order-shop'].map((stream) => `$JS.API.STREAM.INFO.${stream}`);
  const users = [
    { user: 'full', password: 'full' },
    { user: 'less', password: 'less', permissions: { publish: { deny } } },
  ];
  const nats = await startNats(`no_auth_user: full\nauthorization { users: ${JSON.stringify(users)} }`);
  await failJobs(nats, { count: 800, keys: 1 });
  const operator = await startApp(nats, { streams: [], connection: { user: 'less', pass: 'less' } });
  const cost = measure(operator);

  expect(await operator.admin.status()).toMatchObject({
    deadLetters: 250,
    deadLettersAreEstimated: true,
    problems: [],
  });
  expect(cost.requests).toBeLessThan(500);
  expect(operator.errors).toEqual([]);
});

it('has a status without problems if the server does not count, and warns once', async () => {
  const shop = await startFailing();
  await shop.fail('pay.a', 'broken');
  await shop.fail('ship.a', { key: 'anna', error: 'broken' });
  const broker = brokerOf(shop);
  const count = broker.countSubjects.bind(broker);
  broker.countSubjects = (_, filter) => count('MISSING', filter);

  for (const _ of range(2))
    expect(await shop.admin.status()).toMatchObject({ deadLetters: 1, deadLettersAreEstimated: true, problems: [] });
  expect(shop.logs.filter((line) => line.includes('is an estimate'))).toHaveLength(1);
});
