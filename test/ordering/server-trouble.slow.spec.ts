import { startApp } from '../support/app';
import { untilOnDisk } from '../support/consumer-files';
import { startCluster } from '../support/nats-server';
import { startProxy } from '../support/proxy';
import { range, until } from '../support/wait';
import { finished, ordered, startOrderedWorker, startOrdering, timeline, violations } from './support';

const jobs = (key: string, from: number, to: number) => range(to - from).map((n) => ({ key, n: from + n }));

describe('a restart of the server with one old message unacked', () => {
  it('runs nothing again that was acked, and new messages flow', async () => {
    const { nats, send, status, partitionStream } = await startOrdering();
    const worker = await startOrderedWorker({
      url: nats.url,
      handler: { ackWait: '1s', retry: { backoff: ['50s'] } },
    });
    await send([{ key: 'stuck', n: 0, failures: 1 }, ...range(9).flatMap((key) => jobs(`k${key}`, 0, 10))]);
    await until(async () => finished([worker]) === 90 && (await status()).unsettled === 1);
    await untilOnDisk(nats, await partitionStream());

    await nats.server.stop();
    await until(() => worker.seen('error').some(({ message }) => message.includes('leases could not be renewed')));
    await nats.server.start();
    await send(range(9).flatMap((key) => jobs(`k${key}`, 10, 12)));
    await until(() => finished([worker]) === 108, 40_000);

    expect(violations(timeline([worker]))).toEqual([]);
    expect(worker.seen('start')).toHaveLength(109);
  });
});

describe('the partition stream', () => {
  it('is purged down to its newest message, and copies nothing twice after a restart', async () => {
    const { nats, send, partitionStream } = await startOrdering();
    const worker = await startOrderedWorker({ url: nats.url, handler: { ackWait: '1s' } });
    await send(jobs('a', 0, 50));
    await worker.until('end', 50);
    const name = await partitionStream();
    await until(async () => (await nats.jsm.streams.info(name)).state.messages === 1);
    await untilOnDisk(nats, name);

    await nats.server.stop();
    await nats.server.start();
    await send(jobs('a', 50, 51));
    await until(() => finished([worker]) === 51, 40_000);

    expect(worker.seen('start').map(({ n }) => n)).toEqual(range(51));
  });

  it('keeps what a lagging partition has not settled', async () => {
    const { nats, send, partitionStream } = await startOrdering();
    const worker = await startOrderedWorker({
      url: nats.url,
      handler: { ackWait: '1s', retry: { backoff: ['50s'] } },
    });
    await send([...jobs('a', 0, 10), { key: 'b', n: 0, failures: 1 }, ...jobs('a', 10, 20)]);
    await worker.until('end', 20);
    const name = await partitionStream();

    const { state } = (await until(async () => {
      const info = await nats.jsm.streams.info(name);
      return info.state.first_seq > 10 && info;
    })) as Awaited<ReturnType<typeof nats.jsm.streams.info>>;

    expect([state.first_seq, state.messages]).toEqual([11, 11]);
  });
});

describe("a user's stream that is deleted and recreated", () => {
  it('has its new messages flow, or the status and onError say why not, and the fix works', async () => {
    const { nats, send, status, partitionStream } = await startOrdering();
    const handler = { ackWait: '1s' };
    const workers = [await startOrderedWorker({ url: nats.url, handler })];
    await send(jobs('a', 0, 10));
    await workers[0]!.until('end', 10);

    await nats.jsm.streams.delete('JOBS');
    await until(() => send(jobs('a', 10, 13)).catch(() => false));
    const reported = () => workers[0]!.seen('error').some(({ message }) => message.includes('was made again'));
    await until(() => finished(workers) === 13 || reported());

    if (finished(workers) < 13) {
      expect((await status()).problems).toEqual([expect.stringContaining(`nats stream rm ${await partitionStream()}`)]);
      workers[0]!.signal('SIGTERM');
      await workers[0]!.exited;
      await nats.jsm.streams.delete(await partitionStream());
      workers.push(await startOrderedWorker({ url: nats.url, handler: { ...handler, startAt: 'first' } }));
    }
    await until(() => finished(workers) === 13);
    expect(violations(timeline(workers))).toEqual([]);
    expect((await status()).problems).toEqual([]);
  });
});

describe('deliveries that are lost on the way', () => {
  it('are waited for, and newer messages do not overtake them', async () => {
    const { nats, send, partitionStream } = await startOrdering();
    const proxy = await startProxy(nats.server);
    const runs: number[] = [];
    const options = { ordered: { key: 'key', partitions: 1 }, ackWait: '3s' };
    await startApp(proxy, { controllers: [ordered(options, ({ n }) => runs.push(n))] });
    const consumer = async () => nats.jsm.consumers.info(await partitionStream(), 'run-p0');
    await send(jobs('a', 0, 1));
    await until(async () => (await consumer()).ack_floor.stream_seq === 1);

    proxy.deaf = true;
    await send(jobs('a', 1, 3));
    await until(async () => (await consumer()).num_ack_pending === 2);
    proxy.cut();
    proxy.deaf = false;
    await until(() => proxy.connections === 2);
    await send(jobs('a', 3, 5));
    await until(() => runs.length === 5);

    expect(runs).toEqual(range(5));
  });
});

describe('an owner that is cut off', () => {
  const options = (ackWait: string) => ({ ordered: { key: 'key', partitions: 1 }, ackWait });

  it('aborts its running job before its lease is over, and sends no ack for it', async () => {
    const { nats, send } = await startOrdering();
    const proxy = await startProxy(nats.server);
    let signal: AbortSignal | undefined;
    let ended = false;
    const run: Parameters<typeof ordered>[1] = async (_, ctx) => {
      signal = ctx.signal;
      await until(() => ctx.signal.aborted);
      ended = true;
    };
    await startApp(proxy, { controllers: [ordered(options('1s'), run)] });
    await send(jobs('a', 0, 1));
    await until(() => signal);

    proxy.drops = ({ subject }) => subject.startsWith('$KV.njs1-order');
    await until(() => ended);
    const beats = proxy.sent.length;
    await until(() => proxy.sent.length > beats + 3);
    expect(proxy.acks('+ACK')).toEqual([]);

    proxy.drops = () => false;
    await until(() => proxy.acks('+ACK').length === 1);
  });

  it("cannot lower its successor's barrier with an ack that arrives late", async () => {
    const { nats, send, partitionStream } = await startOrdering();
    await (await startApp(nats, { controllers: [ordered(options('3s'), () => {})] })).app.close();
    // The test plays the former owner, which holds two messages and keeps the second from coming back.
    const former = await nats.js.consumers.get(await partitionStream(), 'run-p0');
    await send([...jobs('a', 0, 1), ...jobs('b', 0, 2)]);
    const [a0, b0] = [(await former.next())!, (await former.next())!];
    a0.nak();
    const runs: string[] = [];
    const proxy = await startProxy(nats.server);
    await startApp(proxy, {
      controllers: [ordered(options('3s'), ({ n }, ctx) => runs.push(`${ctx.key}${n}`))],
    });
    const readings = () =>
      proxy.sent.filter(({ subject }) => subject.endsWith('.run-p0') && subject.includes('INFO')).length;
    await until(async () => (b0.working(), (await former.info()).delivered.consumer_seq >= 4));
    const before = readings();
    await until(() => (b0.working(), readings() > before + 1));

    // Past the client, which lets each message be settled once.
    nats.nc.publish((a0 as unknown as { reply: string }).reply, '+ACK');

    await until(() => runs.includes('b0') && runs.includes('b1'));
    expect(runs).toEqual(['b0', 'b1']);
  });
});

describe('a replicated partition stream', () => {
  it('keeps order while its leaders change under load', async () => {
    const nats = await startCluster();
    const runs: Record<string, number[]> = { a: [], b: [], c: [] };
    const app = await startApp(nats, {
      streams: [{ name: 'JOBS', subjects: ['jobs.>'], num_replicas: 3 }],
      controllers: [
        ordered({ ordered: { key: 'key', partitions: 1 }, ackWait: '5s' }, (n, ctx) => runs[ctx.key!]!.push(n)),
      ],
    });
    const [stream] = await nats.jsm.streams.names('_NJS1.partitions.>').next();

    for (const n of range(90)) {
      await app.publisher.publishMany(Object.keys(runs).map((key) => ({ subject: `jobs.${key}.run`, data: n })));
      if (n % 30 !== 15) continue;
      await until(() => runs.a!.length > n - 10);
      nats.nc.publish(
        `$JS.API.${n === 45 ? `STREAM.LEADER.STEPDOWN.${stream}` : `CONSUMER.LEADER.STEPDOWN.${stream}.run-p0`}`,
        '',
        { reply: 'ignored' },
      );
    }
    await until(() => Object.values(runs).every((list) => list.length >= 90), 60_000);

    expect(runs).toEqual({ a: range(90), b: range(90), c: range(90) });
    expect((await nats.jsm.streams.info(stream!)).config.num_replicas).toBe(3);
  }, 120_000);
});

describe("a partition's consumer that is deleted", () => {
  it('is recreated, and order holds', async () => {
    const { nats, send, partitionStream, settled } = await startOrdering();
    const worker = await startOrderedWorker({
      url: nats.url,
      handler: { ordered: { key: 'key', partitions: 1 }, ackWait: '1s' },
    });
    await send(jobs('a', 0, 5));
    await worker.until('end', 5);
    await settled();

    await nats.jsm.consumers.delete(await partitionStream(), 'run-p0');
    await send(jobs('a', 5, 10));
    await until(() => finished([worker]) === 10);

    expect(worker.seen('start').map(({ n }) => n)).toEqual(range(10));
  });
});
