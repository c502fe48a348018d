import { finished, rounds, startOrderedWorker, startOrdering, timeline, untilOwnedBy } from '../ordering/support';
import { deadLetters } from '../support/app';
import { range, until } from '../support/wait';
import { spawnScript, type WorkerEvent } from '../support/worker';

const configFor = (url: string, limits: object, more: object = {}) => ({
  url,
  handler: { ordered: false as const, ackWait: '2s', group: { key: 'key', partitions: 4, ...limits }, ...more },
});

/** The most jobs of one group that ran at once. A killed worker's jobs end with its last event. */
function mostAtOnce(events: WorkerEvent[]) {
  const lastOf = new Map(events.map((event) => [event.pid, event]));
  let [running, most] = [[] as WorkerEvent[], 0];
  for (const event of events) {
    if (event.event === 'start') running.push(event);
    else running = running.filter(({ pid, key, n }) => pid !== event.pid || key !== event.key || n !== event.n);
    most = Math.max(most, running.filter(({ key }) => key === event.key).length);
    if (lastOf.get(event.pid) === event) running = running.filter(({ pid }) => pid !== event.pid);
  }
  return most;
}

it("a group's concurrency holds across workers through a kill and a deploy, and no message is lost", async () => {
  const { nats, app, send, status } = await startOrdering();
  const config = configFor(nats.url, { concurrency: 2 }, { ackWait: '5s', retry: { backoff: ['200ms'] } });
  // The first two workers finish nothing until they are signalled, so each is ended with work left, however slow the test is.
  const workers = await Promise.all(range(2).map(() => startOrderedWorker({ ...config, stalls: true })));
  const owners = async () => (await status()).groups!.partitions.map(({ owner }) => Number(owner?.split('-').at(-2)));
  await untilOwnedBy(owners, workers);

  await send(rounds(8, 0, 100, (_, n) => ({ millis: 50, failures: n % 10 === 0 ? 1 : 0 })));
  await until(async () => (await status()).groups!.backlog > 200);
  workers[0]!.signal('SIGUSR2');
  await workers[0]!.until('end', 20);
  workers[0]!.signal('SIGKILL');
  workers.push(await startOrderedWorker(config));
  workers[1]!.signal('SIGUSR2');
  await workers[1]!.until('end', 20);
  workers[1]!.signal('SIGTERM');
  await until(() => finished(workers) === 800, 45_000);

  const events = timeline(workers).filter(({ key }) => key !== undefined);
  const ends = events.filter(({ event, pid }) => event === 'end' && pid !== workers[0]!.pid);
  expect(mostAtOnce(events)).toBe(2);
  expect(new Set(ends.map(({ key, n }) => `${key} ${n}`)).size).toBe(ends.length);
  await until(async () => (await status()).groups!.waitingGroups === 0);
  expect([(await status()).lag, await app.admin.listDeadLetters()]).toEqual([0, []]);
});

it("a group's rate limit and its retries' delays survive a kill, whatever the next worker's clock says", async () => {
  const { nats, send, status } = await startOrdering();
  const config = configFor(
    nats.url,
    { partitions: 1, rateLimit: { max: 3, per: '1h' } },
    { retry: { backoff: ['1d'] } },
  );
  const first = await startOrderedWorker(config);
  await send([...rounds(1, 0, 10), { key: 'failing', n: 0, failures: 1 }]);
  await until(async () => (await status()).groups!.backlog === 8 && (await status()).unsettled === 0);
  first.signal('SIGKILL');

  const next = await startOrderedWorker({ ...config, clockSkew: 2 * 3_600_000 });
  for (const n of range(3)) {
    await send([{ key: 'other', n }]);
    await next.until('end', n + 1);
  }

  expect(next.seen('start').map(({ key }) => key)).toEqual(['other', 'other', 'other']);
  expect(first.seen('start')).toHaveLength(4);
});

it('a message in a backlog that kills its workers becomes a dead letter, and the others of its group run', async () => {
  const { nats, app, send } = await startOrdering();
  const config = configFor(nats.url, { partitions: 1, rateLimit: { max: 5, per: '500ms' } }, { ackWait: '1s' });
  const workers = [spawnScript('ordered-worker', config)];
  await workers[0]!.until('ready');

  await send(rounds(1, 0, 20, (_, n) => ({ killsWorker: n === 12 })));
  await until(async () => {
    if (workers.at(-1)!.hasExited) workers.push(spawnScript('ordered-worker', config));
    return finished(workers) === 19 && (await app.admin.listDeadLetters()).length > 0;
  }, 50_000);

  expect(await deadLetters(app, 1)).toMatchObject([{ sequence: 13, reason: 'crashed' }]);
});
