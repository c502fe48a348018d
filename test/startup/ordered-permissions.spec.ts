import { PIECES } from '../../lib/features/reserve/store';
import { orderStream } from '../../lib/core/topology/names';
import { deadLetters, handler, startApp } from '../support/app';
import { startNats } from '../support/nats-server';
import { until } from '../support/wait';
import { idle, refusal } from './refusal';

const [ATTEMPTS, CONTROL, DEAD] = ['KV_njs1-attempts-shop', 'KV_njs1-control-shop', 'njs1-dead-shop'];
const [ORDER, BACKLOG, PARTITIONS] = ['KV_njs1-order-shop', 'njs1-backlog-shop', orderStream('shop', 'run')];

const api = (calls: string[], streams: string[]) =>
  calls.flatMap((call) => streams.map((stream) => `$JS.API.${call}.${stream}`));

/** What the service `shop` publishes to with any handler on its stream JOBS, and to list dead letters. */
const COMMON = [
  '$JS.API.STREAM.NAMES',
  ...api(['STREAM.INFO', 'STREAM.CREATE'], ['JOBS', ATTEMPTS, CONTROL, DEAD]),
  ...api(['STREAM.MSG.GET'], [ATTEMPTS, CONTROL, DEAD]),
  `$JS.API.STREAM.MSG.DELETE.${ATTEMPTS}`,
  '$JS.API.CONSUMER.LIST.JOBS',
  '$JS.API.CONSUMER.INFO.JOBS.*',
  '$KV.njs1-attempts-shop.>',
  '$KV.njs1-control-shop.>',
  '$JS.API.STREAM.INFO.njs1-redrive-shop',
  '_NJS1.dead.shop.>',
];

const FOR_ORDER = [
  ...api(['STREAM.INFO', 'STREAM.CREATE', 'STREAM.MSG.GET'], [ORDER, BACKLOG, PARTITIONS]),
  ...api(['STREAM.MSG.DELETE'], [ORDER, BACKLOG]),
  `$JS.API.CONSUMER.INFO.${PARTITIONS}.*`,
  `$JS.API.CONSUMER.CREATE.${PARTITIONS}.>`,
  `$JS.API.CONSUMER.MSG.NEXT.${PARTITIONS}.*`,
  `$JS.ACK.${PARTITIONS}.>`,
  '$KV.njs1-order-shop.>',
  '_NJS1.backlog.shop.>',
  '_NJS1.nudge.shop.*',
];
const TO_PURGE = api(['STREAM.PURGE', 'CONSUMER.LIST'], [PARTITIONS]);
const ALL = [...COMMON, ...FOR_ORDER, ...TO_PURGE];

const connection = { user: 'shop', pass: 'shop' };
const options = { durable: 'run', ordered: { key: 'key', partitions: 2, versioned: true } };

function startNatsAllowing(publish: string[]) {
  const permissions = JSON.stringify({ publish, subscribe: ['_INBOX.>', '_NJS1.nudge.shop.*'] });
  return startNats(
    `authorization { users: [{ user: admin, password: admin }, { user: shop, password: shop, permissions: ${permissions} }] }`,
    { user: 'admin', pass: 'admin' },
  );
}

it('a user with just enough permissions retries, parks, redrives, purges and reads the status', async () => {
  const nats = await startNatsAllowing([...ALL, 'jobs.>']);
  const runs: number[] = [];
  let isBroken = true;
  const run = (n: number) => {
    runs.push(n);
    if (isBroken && n === 2) throw new Error('failed');
  };
  const { admin, publisher, errors } = await startApp(nats, {
    connection,
    controllers: [handler('jobs.{key}.run', { ...options, ackWait: '1s', retry: { attempts: 2, backoff: [1] } }, run)],
  });

  await publisher.publishMany([1, 3, 2].map((n) => ({ subject: 'jobs.a.run', data: n, version: n })));
  await deadLetters({ admin }, 2);
  expect((await admin.status()).consumers).toMatchObject([{ ordered: { parkedKeys: [{ key: 'a' }] } }]);
  isBroken = false;
  await admin.redrive({ consumer: 'run' });
  const holds = async (stream: string, count: number) => (await nats.jsm.streams.info(stream)).state.messages === count;
  await until(async () => (await holds(BACKLOG, 0)) && (await holds(ATTEMPTS, PIECES)) && holds(PARTITIONS, 1));

  expect(runs).toEqual([1, 2, 2, 2, 3]);
  expect(errors).toEqual([]);
});

describe('a missing permission is named at start', () => {
  const app = { connection, controllers: [handler('jobs.{key}.run', options, idle)] };

  it.each(FOR_ORDER)('to publish to %s', async (missing) => {
    const nats = await startNatsAllowing(ALL.filter((subject) => subject !== missing));

    expect(await refusal(nats, app)).toContain(`lacks the permission to publish to ${missing.replace(/[*>]$/, '')}`);
  });
});

it.each(TO_PURGE)('a missing permission to publish to %s is reported when a purge is due', async (missing) => {
  const nats = await startNatsAllowing([...ALL.filter((subject) => subject !== missing), 'jobs.>']);
  const controllers = [handler('jobs.{key}.run', { ...options, ackWait: '1s' }, idle)];
  const { publisher, errors } = await startApp(nats, { connection, controllers });

  await publisher.publishMany([1, 2].map((version) => ({ subject: 'jobs.a.run', data: 0, version })));

  await until(() => errors.length > 0);

  expect(errors[0]!.message).toContain(missing);
});
