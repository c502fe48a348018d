import { headers } from '@nats-io/transport-node';
import { RetryAfter } from 'nest-jetstream';
import { handler, startApp } from '../support/app';
import { startNats } from '../support/nats-server';
import { itWith } from '../support/server-features';
import { until } from '../support/wait';

const KINDS = [
  ['plain', {}],
  ['ordered', { ordered: { key: 'id', partitions: 2 } }],
] as const;

describe.each(KINDS)('a handler that is %s', (kind, options) => {
  // Delete markers imply roll-ups, which an ordered handler's stream must be able to copy.
  const itWithMarkers = itWith(kind === 'ordered' ? 'reliableSourcing' : 'messageTtl');

  it('runs for a message that only looks like a schedule or a marker', async () => {
    const nats = await startNats();
    const seen: string[] = [];
    await startApp(nats, { controllers: [handler('jobs.{id}.>', options, (_, ctx) => void seen.push(ctx.subject))] });
    const lookalikes = ['jobs.flight_NJS1.delayed.eu', `jobs._NJS1.delayed.JOBS.${'a'.repeat(32)}`];
    const copied = headers();
    copied.set('Nats-Marker-Reason', 'MaxAge');

    for (const subject of lookalikes) await nats.js.publish(subject, '1');
    await nats.js.publish('jobs.with.body', '1', { headers: copied });
    await nats.js.publish('jobs.no.body');

    await until(() => seen.length === 4, 5000);
    expect(seen.sort()).toEqual([...lookalikes, 'jobs.with.body', 'jobs.no.body'].sort());
  });

  itWithMarkers("does not run for the server's delete marker", async () => {
    const nats = await startNats();
    const seen: unknown[] = [];
    const streams = [
      { name: 'JOBS', subjects: ['jobs.>'], max_age: '1s', allow_msg_ttl: true, subject_delete_marker_ttl: '1m' },
    ];
    await startApp(nats, { streams, controllers: [handler('jobs.{id}', options, (job) => void seen.push(job))] });
    await nats.js.publish('jobs.a', '1');
    await until(async () => (await nats.jsm.streams.info('JOBS')).state.last_seq === 2);

    await nats.js.publish('jobs.a', '2');

    await until(() => seen.includes(2));
    expect(seen).toEqual([1, 2]);
  });
});

it('waits out a retry delay that is longer than a timer of Node', async () => {
  const nats = await startNats();
  const seen: string[] = [];
  const run = (job: string) => {
    seen.push(job);
    if (job === 'later') throw new RetryAfter('30d');
  };
  const options = { ordered: { key: 'id', partitions: 1 } };
  const { admin, publisher } = await startApp(nats, { controllers: [handler('jobs.{id}', options, run)] });

  await publisher.publish('jobs.a', 'later');
  await until(async () => seen.length > 1 || (await admin.status()).consumers[0]!.ordered!.waitingKeys === 1);
  for (const job of ['one', 'two', 'three']) await publisher.publish('jobs.b', job);

  await until(() => seen.includes('three'));
  expect(seen).toEqual(['later', 'one', 'two', 'three']);
});
