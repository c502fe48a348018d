import { JetStreamHealthIndicator, type JetStreamHandlerOptions, NonRetryableError } from 'nest-jetstream';
import { idle, refusal } from '../startup/refusal';
import { allSettled, type AppOptions, startApp } from '../support/app';
import { onCleanup } from '../support/cleanup';
import { type Nats, startNats } from '../support/nats-server';
import { startProxy } from '../support/proxy';
import { itWith } from '../support/server-features';
import { gate, range, until } from '../support/wait';
import { startMetrics } from '../telemetry/support';
import { bigHeaders, decode, noCopy, ordered, parked, publishJobs } from './support';

/** A worker whose jobs are named by their key's letter and a number, and fail while they are in `broken`. */
async function start(nats: Pick<Nats, 'url'>, options: JetStreamHandlerOptions = {}, app: AppOptions = {}) {
  const [runs, broken] = [[] as string[], new Set<string>()];
  const controller = noCopy(options, (job) => {
    if (broken.has(job)) throw new NonRetryableError(`${job} failed`);
    runs.push(job);
  });
  return { runs, broken, ...(await startApp(nats, { controllers: [controller], ...app })) };
}

describe('an ordered handler without a copy', () => {
  it("runs keys side by side and each in order, with the stream's own messages and no other stream", async () => {
    const nats = await startNats();
    const { open, opened } = gate();
    const runs: unknown[] = [];
    const controller = noCopy({}, async (job, ctx) => {
      if (job === 'a1') await opened;
      runs.push([job, ctx.key, ctx.sequence, ctx.fencingToken! > 0, ctx.headers.has('Nats-Stream-Source')]);
    });
    const { errors, logs } = await startApp(nats, { controllers: [controller] });
    onCleanup(open);

    await publishJobs(nats, 'a1', 'a2', 'b1');
    await until(() => runs.length === 1);
    open();
    await allSettled(nats);

    expect(runs).toEqual([
      ['b1', 'b', 3, true, false],
      ['a1', 'a', 1, true, false],
      ['a2', 'a', 2, true, false],
    ]);
    expect(await nats.jsm.streams.names('_NJS1.partitions.>').next()).toEqual([]);
    expect([errors, logs.filter((line) => line.includes('risks'))]).toEqual([[], []]);
  });

  it('runs a message whose headers no copy could take', async () => {
    const nats = await startNats();
    const { runs } = await start(nats);

    await nats.js.publish('jobs.a.run', '"a1"', { headers: bigHeaders() });
    await publishJobs(nats, 'a2');

    await until(() => runs.length === 2);
    expect(runs).toEqual(['a1', 'a2']);
  });

  it('empties a work queue, and parks and redrives a key there', async () => {
    const nats = await startNats();
    const app = await start(nats, {}, { streams: [{ name: 'JOBS', subjects: ['jobs.>'], retention: 'workqueue' }] });
    app.broken.add('a2');

    await publishJobs(nats, 'a1', 'a2', 'a3', 'b1');
    expect((await parked(app, 2)).map(decode)).toEqual(['a2', 'a3']);
    await until(async () => (await nats.jsm.streams.info('JOBS')).state.messages === 0);
    app.broken.clear();
    await app.admin.redrive({ consumer: 'run' });

    await until(() => app.runs.length === 4);
    expect(app.runs.filter((job) => job !== 'b1')).toEqual(['a1', 'a2', 'a3']);
  });

  it('redrives a letter that its key went on without', async () => {
    const nats = await startNats();
    const app = await start(nats, { ordered: { key: 'key', onExhausted: 'skip' } });
    app.broken.add('a1');
    await publishJobs(nats, 'a1', 'a2');
    await parked(app, 1);
    await until(() => app.runs.length === 1);

    app.broken.clear();
    await app.admin.redrive({ consumer: 'run' });

    await until(() => app.runs.length === 2);
    expect(app.runs).toEqual(['a2', 'a1']);
  });

  it('orders by version, and parks a key at a gap', async () => {
    const nats = await startNats();
    const app = await start(nats, { ordered: { key: 'key', versioned: { gapTimeout: '1s' } } });

    await publishJobs(nats, 'a2', 'a1', 'a1', 'b2');

    expect(await parked(app, 1)).toMatchObject([{ key: 'b', reason: 'gap' }]);
    expect(app.runs).toEqual(['a1', 'a2']);
  });

  itWith('schedules')('runs a delayed message when it is due', async () => {
    const nats = await startNats();
    const streams = [{ name: 'JOBS', subjects: ['jobs.>'], allow_msg_schedules: true }];
    const { runs, publisher } = await start(nats, {}, { streams });

    await publisher.publish('jobs.a.run', 'later', { delay: '2s' });
    await publisher.publish('jobs.a.run', 'now');

    await until(() => runs.length === 2);
    expect(runs).toEqual(['now', 'later']);
  });

  it('has one owner in the status, and the standby takes over at a shutdown', async () => {
    const nats = await startNats();
    const first = await start(nats);
    const partitions = async () => (await second.admin.status()).consumers[0]!.ordered!.partitions;
    await publishJobs(nats, 'a1');
    await until(() => first.runs.length === 1);
    const second = await start(nats);
    await publishJobs(nats, 'a2', 'b1');
    await allSettled(nats);
    const { owner } = (await partitions())[0]!;
    const health = await second.app.get(JetStreamHealthIndicator).check();

    await first.app.close();
    await publishJobs(nats, 'a3');
    await allSettled(nats);

    expect([first.runs.toSorted(), second.runs]).toEqual([['a1', 'a2', 'b1'], ['a3']]);
    expect(health.jetstream).toMatchObject({ status: 'up', problems: [] });
    expect(await partitions()).toMatchObject([{ partition: 0, owner: expect.any(String), lag: 0, unsettled: 0 }]);
    expect((await partitions())[0]!.owner).not.toBe(owner);
  });

  it('goes on near its place if the consumer is deleted before a standby takes over', async () => {
    const nats = await startNats();
    const owner = await startProxy(nats.server);
    const first = await start(owner, { ackWait: '1s' }, { shutdownTimeout: '1s' });
    await publishJobs(nats, 'a1');
    await allSettled(nats);
    const second = await start(nats, { ackWait: '1s' }, { connection: { inboxPrefix: 'standby' } });
    await publishJobs(nats, 'a2', 'a3');
    await allSettled(nats);
    let hasLooked = false;
    nats.nc.subscribe('standby.>', {
      callback: (_, reply) => void (hasLooked ||= reply.string().includes('"ack_floor":{"consumer_seq":3')),
    });
    await until(() => hasLooked);

    owner.deaf = true;
    await nats.jsm.consumers.delete('JOBS', 'run');
    await publishJobs(nats, 'a4');

    await until(() => second.runs.includes('a4'));
    expect([first.runs, second.runs]).toEqual([['a1', 'a2', 'a3'], ['a4']]);
  });

  it('has its lag and unsettled messages in the metrics', async () => {
    const meter = startMetrics();
    const nats = await startNats();
    const { open, opened } = gate();
    await startApp(nats, { controllers: [noCopy({ maxAckPending: 2 }, () => opened)] });
    onCleanup(open);

    await publishJobs(nats, 'a1', 'a2', 'a3');

    await until(async () => {
      const { value } = await meter.collect();
      return value('nest_jetstream.consumer.lag') === 1 && value('nest_jetstream.consumer.unsettled') === 2;
    });
  });

  itWith('consumerPause')('is paused and resumed', async () => {
    const nats = await startNats();
    const { admin, runs } = await start(nats);

    await admin.pause('run');
    await publishJobs(nats, 'a1', 'a2');
    await until(async () => (await admin.status()).consumers[0]!.lag === 2);
    expect([runs, (await admin.status()).consumers[0]!.paused]).toEqual([[], true]);
    await admin.resume('run');

    await until(() => runs.length === 2);
  });

  it('keeps the messages of a recreated stream apart from parked ones with the same sequences', async () => {
    const nats = await startNats();
    const app = await start(nats);
    app.broken.add('a1');
    await publishJobs(nats, 'a1', 'a2');
    await parked(app, 2);
    await allSettled(nats);

    await nats.jsm.streams.delete('JOBS');
    await until(() => nats.jsm.consumers.info('JOBS', 'run').catch(() => false));
    await publishJobs(nats, 'a3', 'a4');
    await allSettled(nats);
    app.broken.clear();
    await app.admin.redrive({ consumer: 'run' });

    await until(() => app.runs.length >= 4);
    expect(app.runs).toEqual(['a1', 'a2', 'a3', 'a4']);
  });

  it('waits for a lost delivery even if the stream has removed a message that it holds', async () => {
    const nats = await startNats();
    const proxy = await startProxy(nats.server);
    const { open, opened } = gate();
    const runs: string[] = [];
    const controller = noCopy({ ackWait: '3s' }, async (job) => (job === 'x1' ? opened : runs.push(job)));
    const { errors } = await startApp(proxy, { controllers: [controller] });
    onCleanup(open);
    const info = () => nats.jsm.consumers.info('JOBS', 'run');
    await publishJobs(nats, 'x1', 'b1');
    await until(async () => runs.length === 1 && (await info()).num_ack_pending === 1);

    proxy.deaf = true;
    await publishJobs(nats, 'a1');
    await until(async () => (await info()).num_ack_pending === 2);
    await nats.jsm.streams.purge('JOBS', { seq: 2 });
    proxy.cut();
    proxy.deaf = false;
    await until(() => proxy.connections === 2);
    await publishJobs(nats, 'a2');
    await until(() => runs.length > 1 || errors.some(({ message }) => message.includes('all its keys wait')));
    open();

    await until(() => runs.length === 3);
    expect(runs).toEqual(['b1', 'a1', 'a2']);
  });
});

describe('a change of how a handler reads its stream', () => {
  const kinds = {
    unordered: (options: JetStreamHandlerOptions, run: (job: string) => unknown) =>
      ordered({ ...options, ordered: undefined }, run),
    copy: ordered,
    'no copy': noCopy,
  };

  it.each([
    ['unordered', 'no copy'],
    ['copy', 'no copy'],
    ['no copy', 'unordered'],
    ['no copy', 'copy'],
  ] as const)('from %s to %s is refused, and its steps replay nothing', async (before, after) => {
    const nats = await startNats();
    const runs: string[] = [];
    const app = (kind: keyof typeof kinds, options = {}) => ({
      controllers: [kinds[kind](options, (job) => runs.push(job))],
    });
    const old = await startApp(nats, app(before));
    await publishJobs(nats, 'a1');
    await until(() => runs.length === 1);
    await old.app.close();

    const [, kind, first, second] = /`nats (stream|consumer) rm (\S+)(?: (\S+))?`/.exec(
      await refusal(nats, app(after)),
    )!;
    await (kind === 'stream' ? nats.jsm.streams.delete(first!) : nats.jsm.consumers.delete(first!, second!));
    expect(await refusal(nats, app(after))).toContain('Set `startAt`');
    await startApp(nats, app(after, { startAt: 2 }));
    await publishJobs(nats, 'a2');

    await until(() => runs.includes('a2'));
    expect(runs).toEqual(['a1', 'a2']);
  });

  it('from a copy to unordered with no `startAt` still starts, with a warning', async () => {
    const nats = await startNats();
    await (await startApp(nats, { controllers: [ordered({}, idle)] })).app.close();
    await publishJobs(nats, 'a1');
    await nats.jsm.streams.delete((await nats.jsm.streams.names('_NJS1.partitions.>').next())[0]!);

    const { logs } = await startApp(nats, { controllers: [kinds.unordered({}, idle)] });

    expect(logs).toContainEqual(expect.stringContaining('replays every message in JOBS'));
  });

  it('to another key is refused without a copy too', async () => {
    const nats = await startNats();
    await (await start(nats)).app.close();

    const controllers = [noCopy({ ordered: { key: () => 'one' } }, idle)];

    expect(await refusal(nats, { controllers })).toMatch(/`ordered.key` was different.*nats consumer rm JOBS run/);
  });

  it('is not made by a deleted consumer, whose replay needs `startAt`', async () => {
    const nats = await startNats();
    const { app, runs } = await start(nats);
    await publishJobs(nats, 'a1');
    await until(() => runs.length === 1);
    await app.close();

    await nats.jsm.consumers.delete('JOBS', 'run');

    expect(await refusal(nats, { controllers: [noCopy({}, idle)] })).toContain('a new one would replay JOBS');
  });

  it('needs nothing when many instances start at once on a stream with history', async () => {
    const nats = await startNats();
    await nats.jsm.streams.add({ name: 'JOBS', subjects: ['jobs.>'] });
    await publishJobs(nats, 'a1', 'a2');

    const apps = await Promise.all(range(5).map(() => start(nats)));
    await allSettled(nats);

    expect(apps.flatMap(({ runs }) => runs)).toEqual(['a1', 'a2']);
  });
});

it('`partitions` cannot be combined with `copy: false`', async () => {
  const controllers = [noCopy({ ordered: { key: 'key', partitions: 4 } }, idle)];

  expect(await refusal(await startNats(), { controllers })).toContain('Remove `ordered.partitions`');
});
