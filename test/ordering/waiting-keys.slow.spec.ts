import { range, until } from '../support/wait';
import { finished, startOrderedWorker, startOrdering, timeline, violations } from './support';

const SMALL_HEAP = ['--max-old-space-size=256'];
const LONG = 240_000;

describe('a worker with a heap of 256 MB', () => {
  it(
    'stops taking new keys in an outage, says why, and loses none when it is killed',
    async () => {
      const { nats, app, send } = await startOrdering();
      const handler = { ackWait: '10s', retry: { attempts: 100, backoff: ['20s'] } } as const;
      const failing = await startOrderedWorker({ url: nats.url, handler, fails: true }, SMALL_HEAP);
      const keys = range(26_000).map((key) => ({ key: `k${key}`, n: 0 }));
      await send([...keys, ...keys.slice(0, 500).map(({ key }) => ({ key, n: 1 }))]);

      const isReported = ({ message }: Record<string, unknown>) => /limit on waiting keys/.test(String(message));
      await until(() => failing.seen('error').some(isReported), LONG);
      const problems = async () => (await app.admin.status({ stallAfter: '5s' })).consumers[0]!.problems;
      await until(async () => /stalled.*limit on waiting keys/.test(String(await problems())), LONG);
      expect(new Set(failing.seen('fail').map(({ key }) => key)).size).toBeLessThan(25_000);
      expect(failing.process.hasExited).toBe(false);

      failing.signal('SIGKILL');
      const next = await startOrderedWorker({ url: nats.url, handler }, SMALL_HEAP);
      await until(() => next.seen('end').length >= 26_500, LONG);
      expect(finished([next])).toBe(26_500);
      expect(violations(timeline([failing, next]), [failing.pid])).toEqual([]);
    },
    2 * LONG,
  );

  it(
    'times out and runs 25,000 keys that each begin with a gap',
    async () => {
      const { nats, send, status } = await startOrdering();
      const ordered = { key: 'key', partitions: 1, versioned: { gapTimeout: '2s', onGap: 'skip' } } as const;
      await send(range(25_000).map((key) => ({ key: `k${key}`, n: 0, version: 5 })));

      const worker = await startOrderedWorker({ url: nats.url, handler: { ordered } }, SMALL_HEAP);

      await until(() => worker.seen('end').length >= 25_000, LONG);
      expect([finished([worker]), violations(worker.events)]).toEqual([25_000, []]);
      await until(async () => (await status()).ordered!.waitingKeys === 0);
    },
    2 * LONG,
  );
});
