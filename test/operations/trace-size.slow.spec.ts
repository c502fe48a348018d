import { NonRetryableError } from 'nest-jetstream';
import { handler, startApp } from '../support/app';
import { startNats } from '../support/nats-server';
import { range, until } from '../support/wait';
import { statesOf, traceAll } from './trace-support';

const LETTERS = 12_000;

async function failAll(options = {}) {
  const nats = await startNats();
  const run = (n: number) => n < LETTERS && Promise.reject(new NonRetryableError('broken'));
  const controllers = [handler('jobs.{id}', options, run)];
  const { admin, publisher } = await startApp(nats, { controllers, logging: { onDeadLetter() {} } });
  await publisher.publishMany(range(LETTERS).map((n) => ({ subject: `jobs.${n}`, data: n })));
  await until(async () => (await nats.jsm.streams.info('njs1-dead-shop')).state.messages === LETTERS, 60_000);
  return { nats, admin, publisher };
}

it('a trace reads all dead letters only if the stream has lost messages, and then in pages', async () => {
  const { nats, admin } = await failAll();
  const subject = `jobs.${LETTERS - 1}`;
  expect(await admin.trace(subject)).toMatchObject({
    messages: [{ handlers: [{ state: 'dead-letter' }] }],
    next: null,
  });

  await nats.jsm.streams.purge('JOBS');
  expect(await admin.trace(subject)).toMatchObject({ messages: [], next: expect.any(String) });
  expect(statesOf(await traceAll(admin, subject))).toEqual([`${subject} dead-letter`]);
});

it('a trace does not call a dead letter settled after a worker has purged its copy', async () => {
  const { nats, admin } = await failAll({ ordered: { key: 'id', onExhausted: 'skip' } });
  const [copy] = await nats.jsm.streams.names('_NJS1.partitions.>').next();
  await until(async () => (await nats.jsm.streams.info(copy!)).state.messages === 1, 60_000);

  expect(statesOf(await traceAll(admin, 'jobs.0'))).toEqual(['jobs.0 dead-letter']);
  expect(statesOf(await traceAll(admin, 'jobs.11000'))).toEqual([expect.stringMatching(/ (unknown|dead-letter)$/)]);
});

it('a trace fails while the server is down, rather than find nothing', async () => {
  const nats = await startNats();
  const { admin } = await startApp(nats, { controllers: [handler('jobs.a', {}, () => {})] });
  await nats.server.stop();
  await expect(admin.trace('jobs.a')).rejects.toMatchObject({ failure: 'unavailable' });
});
