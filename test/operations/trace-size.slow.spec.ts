import { NonRetryableError } from 'nest-jetstream';
import { handler, startApp } from '../support/app';
import { startNats } from '../support/nats-server';
import { range, until } from '../support/wait';
import { measure } from './many-letters';
import { statesOf, traceAll } from './trace-support';

const LETTERS = 12_000;
const PATIENCE = 240_000;

jest.setTimeout(PATIENCE);

async function failAll(options = {}) {
  const nats = await startNats();
  const run = (n: number) => n < LETTERS && Promise.reject(new NonRetryableError('broken'));
  const controllers = [handler('jobs.{id}', options, run)];
  const { app, admin, publisher } = await startApp(nats, { controllers, logging: { onDeadLetter() {} } });
  const stored = (count: number) =>
    until(async () => (await nats.jsm.streams.info('njs1-dead-shop')).state.messages === count, PATIENCE);
  // Job 0 fails alone. Otherwise, other partitions could store thousands of dead letters before its own starts.
  const [first, ...rest] = range(LETTERS).map((n) => ({ subject: `jobs.${n}`, data: n }));
  await publisher.publishMany([first!]);
  await stored(1);
  await publisher.publishMany(rest);
  await stored(LETTERS);
  return { nats, app, admin };
}

it('a trace reads all dead letters only if the stream has lost messages, and then in pages', async () => {
  const { nats, app, admin } = await failAll();
  const subject = `jobs.${LETTERS - 1}`;
  const cost = measure({ app });
  expect(statesOf(await traceAll(admin, subject))).toEqual([`${subject} dead-letter`]);
  expect(cost.requests).toBeLessThan(LETTERS / 10);

  await nats.jsm.streams.purge('JOBS');
  expect(await admin.trace(subject)).toMatchObject({ messages: [], next: expect.any(String) });
  expect(statesOf(await traceAll(admin, subject))).toEqual([`${subject} dead-letter`]);
});

it('a trace does not call a dead letter settled after a worker has purged its copy', async () => {
  const { nats, admin } = await failAll({ ordered: { key: 'id', onExhausted: 'skip' } });
  const [copy] = await nats.jsm.streams.names('_NJS1.partitions.>').next();
  await until(async () => (await nats.jsm.streams.info(copy!)).state.messages === 1, PATIENCE);

  expect(statesOf(await traceAll(admin, 'jobs.0'))).toEqual(['jobs.0 dead-letter']);
  expect(statesOf(await traceAll(admin, 'jobs.11000'))).toEqual([expect.stringMatching(/ (unknown|dead-letter)$/)]);
});

it('a trace fails while the server is down, rather than find nothing', async () => {
  const nats = await startNats();
  const { admin } = await startApp(nats, { controllers: [handler('jobs.a', {}, () => {})] });
  await nats.server.stop();
  await expect(admin.trace('jobs.a')).rejects.toMatchObject({ failure: 'unavailable' });
});
