import { allSettled, handler, publishAll, startApp } from '../support/app';
import { startNats } from '../support/nats-server';
import { JUNK, named } from './support';

const SUBJECT = '$JS.EVENT.ADVISORY.CONSUMER.MAX_DELIVERIES.JOBS.theirs';

it('a corrupt advisory is named once and settled, while the next one produces its dead letter', async () => {
  const nats = await startNats();
  await publishAll(nats, 'jobs.run', [1]);
  await nats.jsm.consumers.add('JOBS', { durable_name: 'theirs', ack_policy: 'explicit', max_deliver: 1 });
  const app = await startApp(nats, { controllers: [handler('jobs.>', { durable: 'theirs', bind: true }, () => {})] });
  const advisory = { stream: 'JOBS', consumer: 'theirs', stream_seq: 1, deliveries: 1, timestamp: new Date() };
  const junk = [
    ...JUNK,
    ...[{ stream: 'no such' }, { stream_seq: 0 }, { deliveries: null }].map((fault) =>
      JSON.stringify({ ...advisory, ...fault }),
    ),
  ];

  const acks = [];
  for (const bytes of junk) acks.push(await nats.js.publish(SUBJECT, bytes));
  const { stream } = await nats.js.publish(SUBJECT, JSON.stringify(advisory));
  await allSettled(nats, stream);

  for (const { seq } of acks) await named(app, stream, seq);
  expect(app.errors).toHaveLength(junk.length);
  expect(await app.admin.listDeadLetters()).toMatchObject([{ reason: 'max-deliveries', sequence: 1 }]);
});
