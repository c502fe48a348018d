import { allSettled, type AppOptions, handler, publishAll, startApp } from '../support/app';
import { PIECES } from '../../lib/features/reserve/store';
import { startNats } from '../support/nats-server';
import { until } from '../support/wait';
import { idle, refusal } from './refusal';

const [ATTEMPTS, IDEMPOTENCY, DEAD] = ['KV_njs1-attempts-shop', 'KV_njs1-idempotency-shop', 'njs1-dead-shop'];
const [CONTROL, REDRIVE] = ['KV_njs1-control-shop', 'njs1-redrive-shop'];

/** What the service `shop` publishes to, with its stream JOBS and handlers that use the idempotency guard. */
const NEEDED = [
  '$JS.API.STREAM.NAMES',
  ...['JOBS', ATTEMPTS, IDEMPOTENCY, DEAD, CONTROL].flatMap((stream) => [
    `$JS.API.STREAM.INFO.${stream}`,
    `$JS.API.STREAM.CREATE.${stream}`,
  ]),
  '$JS.API.CONSUMER.LIST.JOBS',
  '$JS.API.CONSUMER.INFO.JOBS.*',
  '$JS.API.CONSUMER.CREATE.JOBS.>',
  '$JS.API.CONSUMER.MSG.NEXT.JOBS.*',
  '$JS.ACK.JOBS.>',
  '$KV.njs1-attempts-shop.>',
  '$KV.njs1-idempotency-shop.>',
  '_NJS1.dead.shop.>',
  `$JS.API.STREAM.MSG.GET.${ATTEMPTS}`,
  `$JS.API.STREAM.MSG.DELETE.${ATTEMPTS}`,
  `$JS.API.STREAM.MSG.GET.${IDEMPOTENCY}`,
  '$KV.njs1-control-shop.>',
  `$JS.API.STREAM.MSG.GET.${CONTROL}`,
  `$JS.API.STREAM.INFO.${REDRIVE}`,
];
const TO_LIST_DEAD_LETTERS = [DEAD, 'njs1-backlog-shop'].map((stream) => `$JS.API.STREAM.MSG.GET.${stream}`);

const connection = { user: 'shop', pass: 'shop' };

function startNatsAllowing(publish: string[], subscribe = ['_INBOX.>', '_NJS1.nudge.shop.*']) {
  const permissions = JSON.stringify({ publish, subscribe });
  return startNats(
    `authorization { users: [{ user: admin, password: admin }, { user: shop, password: shop, permissions: ${permissions} }] }`,
    { user: 'admin', pass: 'admin' },
  );
}

const guarded: AppOptions = { connection, controllers: [handler('jobs.run', { idempotency: true }, idle)] };

describe('a user with just enough permissions', () => {
  it('retries, stores and lists a dead letter, and skips a duplicate', async () => {
    const nats = await startNatsAllowing([...NEEDED, ...TO_LIST_DEAD_LETTERS]);
    const runs: string[] = [];
    const options = { concurrency: 1, retry: { attempts: 2, backoff: [1] }, idempotency: { key: String } };
    const { admin, errors } = await startApp(nats, {
      connection,
      controllers: [
        handler('jobs.run', options, (job, { attempt }) => {
          runs.push(`${job} ${attempt}`);
          if (job === 'poison' || (job === 'flaky' && attempt === 1)) throw new Error('failed');
        }),
      ],
    });

    await publishAll(nats, 'jobs.run', ['twice', 'twice', 'flaky', 'poison']);
    await allSettled(nats);
    await until(async () => (await nats.jsm.streams.info(ATTEMPTS)).state.messages === PIECES);

    expect(runs.sort()).toEqual(['flaky 1', 'flaky 2', 'poison 1', 'poison 2', 'twice 1']);
    expect(await admin.listDeadLetters()).toMatchObject([{ sequence: 4, reason: 'exhausted' }]);
    expect(errors).toEqual([]);
  });

  it('stores nothing by checking them', async () => {
    const nats = await startNatsAllowing(NEEDED);

    await startApp(nats, guarded);

    const written = (await nats.jsm.streams.list().next()).filter(({ state }) => state.last_seq > 0);
    expect(written).toMatchObject([
      { config: { name: ATTEMPTS }, state: { last_seq: PIECES } },
      { config: { name: CONTROL }, state: { last_seq: 1 } },
    ]);
  });

  it('publishes to an undeclared stream with no permission on the JetStream API', async () => {
    const nats = await startNatsAllowing(['jobs.>']);
    await publishAll(nats, 'jobs.run', []);
    const { publisher } = await startApp(nats, { connection, streams: [] });

    expect(await publisher.publish('jobs.run', 1)).toMatchObject({ stream: 'JOBS', sequence: 1 });
  });
});

describe('a missing permission is named at start', () => {
  it.each(NEEDED)('to publish to %s', async (missing) => {
    const nats = await startNatsAllowing(NEEDED.filter((subject) => subject !== missing));

    const message = await refusal(nats, guarded);

    expect(message).toContain(`lacks the permission to publish to ${missing.replace(/[*>]$/, '')}`);
    expect(message).toContain('Grant it');
  });

  it("to read the stream, for a bound consumer's `max_deliver`", async () => {
    const nats = await startNatsAllowing([...NEEDED, '$JS.API.STREAM.INFO.*']);
    await publishAll(nats, 'jobs.run', []);
    await nats.jsm.consumers.add('JOBS', { durable_name: 'theirs', ack_policy: 'explicit', max_deliver: 3 });
    const controllers = [handler('jobs.>', { durable: 'theirs', bind: true }, idle)];

    expect(await refusal(nats, { connection, controllers })).toContain(
      'lacks the permission to publish to $JS.API.STREAM.MSG.GET.JOBS',
    );
  });

  it('to change a declared stream', async () => {
    const nats = await startNatsAllowing(NEEDED);
    await publishAll(nats, 'jobs.run', []);

    expect(await refusal(nats, { connection, streams: [{ name: 'JOBS', max_msgs: 5 }] })).toMatch(
      /^Stream JOBS: .*permission to publish to \$JS\.API\.STREAM\.UPDATE\.JOBS\. Grant it/,
    );
  });

  it('to subscribe to its inbox', async () => {
    const nats = await startNatsAllowing(NEEDED, ['other.>']);

    expect(await refusal(nats, guarded)).toMatch(/permission to subscribe to _INBOX\..*Grant it/);
  });
});
