import type { JetStreamHandlerOptions } from 'nest-jetstream';
import { type AppOptions, handler, publishAll, startApp } from '../support/app';
import { type Nats, startCluster, startNats } from '../support/nats-server';
import { itWithout, serverHas } from '../support/server-features';
import { range, until } from '../support/wait';
import { idle, refusal } from './refusal';

const byKey = { ordered: { key: 'key', partitions: 2 } };
const one = (options: object, subject = 'jobs.{key}.run', run: Parameters<typeof handler>[2] = idle): AppOptions => ({
  controllers: [handler(subject, options, run)],
});
const partitionStreams = ({ jsm }: Nats) => jsm.streams.names('_NJS1.partitions.>').next();

describe('start-up refuses', () => {
  it.each<[unknown, string | RegExp]>([
    [true, /`ordered` must be an object/],
    [{}, /`ordered\.key`/],
    [{ key: [] }, "`ordered.key` must be a subject parameter's name"],
    [{ key: 7 }, "`ordered.key` must be a subject parameter's name"],
    [{ key: 'key', partitions: 0 }, '`ordered.partitions` must be a whole number from 1 to 256'],
    [{ key: 'key', partitions: 257 }, '`ordered.partitions` must be a whole number from 1 to 256'],
    [{ key: 'key', partition: 4 }, /ordered\.partition\b/],
    [{ key: 'key', onExhausted: 'drop' }, '`ordered.onExhausted` must be'],
    [{ key: 'key', versioned: 'yes' }, '`ordered.versioned` must be true, false or'],
    [{ key: 'key', versioned: { first: -1 } }, '`ordered.versioned.first` must be'],
    [{ key: 'key', versioned: { gapTimeout: 'soon' } }, '`ordered.versioned.gapTimeout` must be'],
    [{ key: 'key', versioned: { onGap: 'wait' } }, '`ordered.versioned.onGap` must be'],
    [{ key: 'id' }, "`ordered.key` names 'id', but the subject has no such parameter. Write {id}"],
    [{ key: ['key', 'id'] }, "`ordered.key` names 'id'"],
    [{ key: String, partitions: 2 }, 'cannot split by a key that a function computes'],
  ])('`ordered: %j`', async (ordered, problem) => {
    const message = await refusal(await startNats(), one({ ordered }));

    expect(message).toMatch(problem);
    expect(message).toContain('TestController.handle');
  });

  it('`ordered` with `bind`', async () => {
    expect(await refusal(await startNats(), one({ ...byKey, durable: 'run', bind: true }))).toContain(
      'cannot be used with `bind`',
    );
  });

  it('a subject with a token that the server takes for a placeholder', async () => {
    expect(await refusal(await startNats(), one(byKey, 'jobs.{key}.$1'))).toContain('a token such as $1');
  });

  itWithout('reliableSourcing')(
    'a stream that allows roll-ups on a server that cannot copy them, and makes no partition stream',
    async () => {
      const nats = await startNats();
      await nats.jsm.streams.add({ name: 'JOBS', subjects: ['jobs.>'], allow_rollup_hdrs: true });

      expect(await refusal(nats, { ...one(byKey), streams: [] })).toContain(
        '`ordered` cannot read stream JOBS, which allows roll-ups',
      );
      expect(await partitionStreams(nats)).toEqual([]);
    },
  );

  it('an edited subject under a derived name', async () => {
    const nats = await startNats();
    await (await startApp(nats, one(byKey))).app.close();

    const message = await refusal(nats, one(byKey, 'jobs.{key}.*'));

    expect(message).toMatch(/a new consumer for jobs\.\*\.\* would replay messages .* \(jobs\.\*\.run\)/);
    expect(await partitionStreams(nats)).toHaveLength(1);
  });

  it('an edited subject without suggesting a `durable` that is refused in turn', async () => {
    const nats = await startNats();
    await (await startApp(nats, one(byKey))).app.close();

    const message = await refusal(nats, one(byKey, 'jobs.{key}.*'));

    const durable = /durable: '(.+?)'/.exec(message)?.[1];
    if (durable) await startApp(nats, one({ ...byKey, durable }, 'jobs.{key}.*'));
  });

  it('to replace a partition stream that is gone, until `startAt` says from where', async () => {
    const nats = await startNats();
    const { app, admin } = await startApp(nats, one(byKey));
    await until(async () => (await admin.status()).consumers[0]!.ordered!.partitions[0]!.owner);
    await app.close();
    const [name] = await partitionStreams(nats);
    await nats.jsm.streams.delete(name!);

    expect(await refusal(nats, one(byKey))).toContain(
      `its partition stream ${name} is gone, and a new one would replay JOBS. Set \`startAt\``,
    );
    await startApp(nats, one({ ...byKey, startAt: 'new' }));
  });
});

describe('`startAt`', () => {
  it.each<[string, (between: Date) => JetStreamHandlerOptions['startAt'], number[]]>([
    ['left out', () => undefined, [1, 2, 3, 4]],
    ["as 'first'", () => 'first', [1, 2, 3, 4]],
    ["as 'new'", () => 'new', [4]],
    ['as a sequence', () => 2, [2, 3, 4]],
    ['as a date', (between) => between, [3, 4]],
  ])('%s counts on the first start only', async (_, startAt, expected) => {
    const nats = await startNats();
    await publishAll(nats, 'jobs.a.run', [1, 2]);
    const between = new Date(Date.now() + 2);
    await until(() => Date.now() > between.getTime());
    await publishAll(nats, 'jobs.a.run', [3]);
    const seen: number[] = [];
    const options = one({ ...byKey, startAt: startAt(between) }, undefined, (n) => seen.push(n));

    const { app } = await startApp(nats, options);
    await publishAll(nats, 'jobs.a.run', [4]);
    await until(() => seen.includes(4));
    await app.close();
    await publishAll(nats, 'jobs.a.run', [5]);
    await startApp(nats, options);
    await until(() => seen.includes(5));

    expect(seen).toEqual([...expected, 5]);
  });
});

describe('the handler gets', () => {
  it('a key made of several parameters, and the whole of a subject that ends in `>`', async () => {
    const nats = await startNats();
    const seen: Record<string, unknown[]> = {};
    const options = { ordered: { key: ['id', 'tenant'], partitions: 8 } };
    await startApp(
      nats,
      one(options, 'jobs.{tenant}.*.{id}.>', (_, { key, subject, sequence, stream }) =>
        (seen[key!] ??= []).push({ subject, sequence, stream }),
      ),
    );
    const sent: typeof seen = {};

    for (const n of range(24)) {
      const [tenant, id] = [`t${n % 2}`, n % 3];
      const subject = `jobs.${tenant}.region${n}.${id}.${n % 5 ? 'placed' : 'line.7.added'}`;
      const { seq: sequence } = await nats.js.publish(subject, '0');
      (sent[`${tenant}.${id}`] ??= []).push({ subject, sequence, stream: 'JOBS' });
    }
    await until(() => Object.values(seen).flat().length === 24);

    expect(seen).toEqual(sent);
    const { state } = await nats.jsm.streams.info((await partitionStreams(nats))[0]!, {
      subjects_filter: '>',
    });
    const places = Object.keys(state.subjects!).map((subject) => subject.split('.'));
    expect(new Set(places.map(([partition, , tenant, , id]) => `${partition} ${tenant} ${id}`)).size).toBe(6);
  });

  it('messages that were published with expectations', async () => {
    const nats = await startNats();
    const seen: number[] = [];
    await startApp(
      nats,
      one(byKey, undefined, (n) => seen.push(n)),
    );
    await nats.js.publish('jobs.other', '0');

    await nats.js.publish('jobs.a.run', '1', { expect: { streamName: 'JOBS' } });
    await nats.js.publish('jobs.a.run', '2', { expect: { lastSequence: 2 } });
    await nats.js.publish('jobs.a.run', '3', { expect: { lastSubjectSequence: 3 } });
    await nats.js.publish('jobs.other', '0', { msgID: 'other' });
    await nats.js.publish('jobs.a.run', '4', { expect: { lastMsgID: 'other' } });
    await nats.js.publish('jobs.a.run', '5');
    await until(() => seen.includes(5));

    expect(seen).toEqual([1, 2, 3, 4, 5]);
  });

  async function runsWithOneId(starts: 'before' | 'after') {
    const nats = await startNats();
    await nats.jsm.streams.add({ name: 'JOBS', subjects: ['jobs.>'], duplicate_window: 300e6 });
    const seen: number[] = [];
    const start = () => startApp(nats, { ...one(byKey, undefined, (n) => seen.push(n)), streams: [] });
    if (starts === 'before') await start();
    for (const n of [1, 2]) {
      await until(async () => !(await nats.js.publish('jobs.a.run', String(n), { msgID: 'same' })).duplicate);
      if (starts === 'before') await until(() => seen.includes(n));
    }
    await nats.js.publish('jobs.a.run', '3');
    if (starts === 'after') await start();
    await until(() => seen.includes(3));
    return seen;
  }

  it("an id that comes again after the stream's duplicate window", async () => {
    expect(await runsWithOneId('before')).toEqual([1, 2, 3]);
  });

  // A server with only the first of these drops the second message. That is a known risk, and start-up warns of it.
  const dropsReusedId = serverHas('sourcingDeduplication') && !serverHas('reliableSourcing');

  (dropsReusedId ? it.skip : it)(
    'an id that came again after the duplicate window, when both messages are copied at once',
    async () => {
      expect(await runsWithOneId('after')).toEqual([1, 2, 3]);
    },
  );
});

it.each([
  ['one server', startNats, 1],
  ['a cluster', startCluster, 3],
])('many instances that start at once on %s run each message once and in order', async (_, start, replicas) => {
  const nats = await start();
  const seen: Record<string, number[]> = {};
  const options = {
    ...one({ ordered: { key: 'key', partitions: 4 } }, undefined, (n, { key }) => (seen[key!] ??= []).push(n)),
    streams: [{ name: 'JOBS', subjects: ['jobs.>'], num_replicas: replicas }],
  };

  const starts = range(6).map(() => startApp(nats, options));
  await Promise.allSettled(starts);
  const apps = await Promise.all(starts);
  for (const key of range(8)) await publishAll(nats, `jobs.${key}.run`, range(5));
  await until(() => Object.values(seen).flat().length >= 40);

  expect(Object.values(seen)).toEqual(range(8).map(() => range(5)));
  // In a cluster, a new consumer can be without a leader for a moment. A pull and a reading each report that.
  const isElection = ({ message }: { message: string }) =>
    replicas > 1 && /has no leader|is not the leader/.test(message);
  expect(apps.flatMap(({ errors }) => errors).filter((error) => !isElection(error))).toEqual([]);
  const [name] = await partitionStreams(nats);
  expect(await nats.jsm.streams.info(name!)).toMatchObject({
    config: { num_replicas: replicas },
    state: { consumer_count: 4 },
  });
});
