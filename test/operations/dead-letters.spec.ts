import { NonRetryableError } from 'nest-jetstream';
import { allSettled, type AppOptions, deadLetters, handler, publishAll, startApp } from '../support/app';
import { startNats } from '../support/nats-server';
import { range, until } from '../support/wait';

const consumer = 'run';

async function start(options: AppOptions = {}) {
  const nats = await startNats();
  let runs = 0;
  const controller = handler('jobs.>', { durable: consumer, concurrency: 1 }, () => {
    runs++;
    throw new NonRetryableError('broken');
  });
  return { nats, runs: () => runs, ...(await startApp(nats, { controllers: [controller], ...options })) };
}

describe('dead letters', () => {
  async function withFour() {
    const app = await start();
    const sent = [
      ['jobs.eu.a', '1'],
      ['jobs.us.a', '{'],
      ['jobs.eu.b', '{'],
      ['jobs.eu.c', '4'],
    ] as const;
    for (const [index, [subject, body]] of sent.entries()) {
      await app.nats.js.publish(subject, body);
      const { failedAt } = (await deadLetters(app, index + 1)).at(-1)!;
      await until(() => Date.now() > failedAt.getTime() + 5);
    }
    return { ...app, letters: await app.admin.listDeadLetters() };
  }

  it('are listed by subject, reason and time, in pages, and shown by id', async () => {
    const { admin, letters } = await withFour();
    const sequences = async (query: object) => (await admin.listDeadLetters(query)).map(({ sequence }) => sequence);

    expect(await sequences({ subject: 'jobs.eu.*' })).toEqual([1, 3, 4]);
    expect(await sequences({ subject: 'jobs.eu.*', after: letters[0]!.id, limit: 1 })).toEqual([3]);
    expect(await sequences({ reason: 'undecodable' })).toEqual([2, 3]);
    expect(await sequences({ since: letters[1]!.failedAt, until: letters[3]!.failedAt })).toEqual([2, 3]);
    expect(await admin.getDeadLetter(letters[2]!.id)).toEqual(letters[2]);
    expect(await admin.getDeadLetter('3-00000000')).toBeUndefined();
    await expect(admin.listDeadLetters({ reason: 'lost' as any })).rejects.toThrow('`reason` must be one of');
  });

  it('are counted by a dry run, and discarded by filter, with progress', async () => {
    const { admin, nats } = await withFour();
    const selection = { consumer, subject: 'jobs.eu.>', reason: 'non-retryable' } as const;
    const progress: number[] = [];

    expect((await admin.redrive({ ...selection, dryRun: true })).redriven).toBe(2);
    expect((await admin.discard({ ...selection, all: true, dryRun: true })).discarded).toBe(2);
    expect((await admin.status()).deadLetters).toBe(4);
    expect(await nats.jsm.streams.names().next()).not.toContain('njs1-redrive-shop');
    await admin.discard({ ...selection, all: true, onProgress: (count) => progress.push(count) });

    expect(progress).toEqual([1, 2]);
    expect(await admin.listDeadLetters()).toMatchObject([{ sequence: 2 }, { sequence: 3 }]);
  });

  it('are refused, and none dropped, at `maxMessages`, until there is room', async () => {
    const app = await start({ deadLetters: { maxMessages: 2 } });
    await publishAll(app.nats, 'jobs.a', range(3));
    await until(() => app.errors.some(({ message }) => message.includes('could not be stored')));
    const [first, second] = await app.admin.listDeadLetters();
    expect((await app.admin.status()).problems).toEqual([expect.stringContaining('at their limit')]);

    await app.admin.discard({ ids: [first!.id] });
    await allSettled(app.nats);

    expect(await app.admin.listDeadLetters()).toMatchObject([{ id: second!.id }, {}]);
    expect(app.runs()).toBe(3);
  });

  it('expire at `maxAge`, and a later start changes the limits only if it has some', async () => {
    const app = await start({ deadLetters: { maxAge: '1s', maxBytes: 100_000 } });
    await publishAll(app.nats, 'jobs.a', [1]);
    await allSettled(app.nats);
    await until(async () => (await app.admin.listDeadLetters()).length === 0);
    const limitsAfter = async (options: AppOptions) => {
      await startApp(app.nats, { controllers: [handler('jobs.x', { durable: 'x' }, () => {})], ...options });
      const { config, state } = await app.nats.jsm.streams.info('njs1-dead-shop');
      return [config.max_age, config.max_bytes, state.last_seq];
    };

    expect(await limitsAfter({})).toEqual([1e9, 100_000, 1]);
    expect(await limitsAfter({ deadLetters: { maxAge: '1h' } })).toEqual([3600e9, -1, 1]);
  });
});
