import type { JetStreamHandlerOptions } from 'nest-jetstream';
import { handler, startApp } from '../support/app';
import { type Nats, startNats } from '../support/nats-server';
import { range, until } from '../support/wait';
import { idle, refusal } from './refusal';

type Version = JetStreamHandlerOptions & { subject?: string };

const KEYS = [...'abcde'];
const plain = { concurrency: 1 };
const split = (partitions: number, more = {}) => ({ ordered: { key: 'key', partitions, ...more } });

function version({ subject = 'jobs.{key}.{step}', ...options }: Version, run: Parameters<typeof handler>[2] = idle) {
  return { controllers: [handler(subject, { durable: 'run', ...options }, run)] };
}

/** Does what the command in a refusal would. */
function runRemoval({ jsm }: Nats, message: string) {
  const [, kind, stream, consumer] = /\(3\) run `nats (stream|consumer) rm (\S+)(?: (\S+))?`/.exec(message)!;
  return kind === 'stream' ? jsm.streams.delete(stream!) : jsm.consumers.delete(stream!, consumer!);
}

describe('a change that would replay or reorder messages', () => {
  it.each<[string, Version, Version]>([
    ['it had 2 partitions, and now has 3', split(2), split(3)],
    ['its `ordered.key` was different', split(2), split(2, { key: 'step' })],
    ['its `ordered.key` was different', split(1), split(1, { key: () => 'all' })],
    ['its subject was jobs.*.*', split(2), { ...split(2), subject: 'jobs.{key}.run' }],
    ['its stream was JOBS', split(2), { ...split(2), stream: 'COPY' }],
    ['it was not `ordered` before', plain, split(2)],
    ['it was `ordered` before', split(2), plain],
  ])('is refused as %s, even with `startAt`, and the old version still starts', async (change, old, next) => {
    const nats = await startNats();
    await (await startApp(nats, version(old))).app.close();
    if (next.stream) await nats.jsm.streams.add({ name: next.stream, sources: [{ name: 'JOBS' }] });

    for (const start of [{}, { startAt: 'new' as const }]) {
      expect(await refusal(nats, version({ ...next, ...start }))).toContain(
        `${change}, and that cannot change in place`,
      );
    }
    await startApp(nats, version(old));
  });
});

it('lets a parameter be renamed, and the policies change', async () => {
  const nats = await startNats();
  await (await startApp(nats, version(split(2)))).app.close();

  const renamed = { subject: 'jobs.{id}.*', ackWait: '5s', ...split(2, { key: 'id', onExhausted: 'skip' }) };

  await expect(startApp(nats, version(renamed))).resolves.toMatchObject({ errors: [] });
});

describe('the procedure in the refusal loses and repeats nothing', () => {
  it.each<[string, Version, Version]>([
    ['a new partition count', split(2), split(5)],
    [
      'a new partition count, where keys keep their versions',
      split(5, { versioned: true }),
      split(2, { versioned: true }),
    ],
    ['turning `ordered` on', plain, split(2)],
    ['turning `ordered` off', split(2), plain],
  ])('for %s', async (_, old, next) => {
    const nats = await startNats();
    const { publisher, admin } = await startApp(nats);
    const seen = Object.fromEntries(KEYS.map((key) => [key, [] as number[]]));
    const start = (options: Version) =>
      startApp(
        nats,
        version(options, (n, { params }) => seen[params.key!]!.push(n)),
      );
    const send = (...numbers: number[]) =>
      publisher.publishMany(
        numbers.flatMap((n) => KEYS.map((key) => ({ subject: `jobs.${key}.run`, data: n, version: n }))),
      );
    const allHaveRun = (n: number) => until(() => KEYS.every((key) => seen[key]!.includes(n)));
    const before = await start(old);
    await send(1, 2);
    await allHaveRun(2);
    const message = await refusal(nats, version(next));

    await until(async () => (await admin.status()).consumers.every(({ lag }) => lag === 0));
    const { last_seq: last } = (await nats.jsm.streams.info('JOBS')).state;
    await before.app.close();
    await send(3, 4);
    await runRemoval(nats, message);
    const after = await start({ ...next, startAt: last + 1 });
    await send(5);
    await allHaveRun(5);
    await after.app.close();
    await send(6);
    const later = await start(next);
    await allHaveRun(6);

    expect(Object.values(seen)).toEqual(KEYS.map(() => range(6).map((n) => n + 1)));
    expect([before, after, later].flatMap(({ errors }) => errors)).toEqual([]);
  });
});
