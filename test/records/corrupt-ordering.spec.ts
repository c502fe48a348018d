import { type JetStreamHandlerOptions, NonRetryableError } from 'nest-jetstream';
import { ordered, parked, startOrdering } from '../ordering/support';
import { startApp } from '../support/app';
import { gate, until } from '../support/wait';
import { corrupt, idToDiscard, named, stored } from './support';

const consumer = 'run';
const [BUCKET, BACKLOG] = ['KV_njs1-order-shop', 'njs1-backlog-shop'];
const ENTRIES = '_NJS1.backlog.shop.letter.>';
const keys = (kind: string) => `$KV.njs1-order-shop.${kind}.>`;
const jobs = (key: string, ...numbers: number[]) => numbers.map((n) => ({ key, n, version: n }));

async function start(options: Partial<Exclude<JetStreamHandlerOptions['ordered'], false>> = {}) {
  const ordering = await startOrdering();
  const state = { isBroken: false, done: [] as string[] };
  const controller = ordered({ ackWait: '1s', ordered: { key: 'key', partitions: 1, ...options } }, ({ n }, ctx) => {
    if (state.isBroken && ctx.key === 'a') throw new NonRetryableError('broken');
    state.done.push(`${ctx.key}${n}`);
  });
  const startWorker = () => startApp(ordering.nats, { controllers: [controller] });
  const ran = (count: number) => until(() => state.done.length >= count && state.done);
  const parkedKeys = async () => (await ordering.status()).ordered!.parkedKeys;
  return { ...ordering, state, startWorker, ran, parkedKeys };
}

async function withParkedKey(options?: Parameters<typeof start>[0]) {
  const started = await start(options);
  const worker = await started.startWorker();
  started.state.isBroken = true;
  await started.send(jobs('a', 1, 2, 3));
  await parked(started.app, 3);
  await started.settled();
  started.state.isBroken = false;
  return { ...started, worker };
}

describe('a corrupt backlog entry', () => {
  it('parks its key when it is reached, until it is discarded, while other keys go on', async () => {
    const { nats, app, worker, send, ran, parkedKeys } = await withParkedKey();
    const sequence = await corrupt(nats, BACKLOG, ENTRIES, '{}', 2);
    await send(jobs('a', 4));
    await parked(app, 3);

    await app.admin.redrive({ consumer });
    const report = await named(worker, BACKLOG, sequence);
    await until(async () => (await parkedKeys())[0]?.error === report);
    await send(jobs('b', 1));
    expect(await ran(3)).toEqual(['a1', 'a2', 'b1']);

    expect(await app.admin.discard({ ids: [idToDiscard(report)] })).toMatchObject({ discarded: 1 });
    await app.admin.redrive({ consumer });
    expect(await ran(4)).toEqual(['a1', 'a2', 'b1', 'a4']);
  });

  it('leaves no gap in a versioned key once it is discarded', async () => {
    const { nats, app, worker, ran, parkedKeys } = await withParkedKey({ versioned: { gapTimeout: '1h' } });
    const sequence = await corrupt(nats, BACKLOG, ENTRIES, 'hello', 1);

    await app.admin.redrive({ consumer });
    const report = await named(worker, BACKLOG, sequence);
    await until(async () => (await parkedKeys())[0]?.error === report);
    await app.admin.discard({ ids: [idToDiscard(report)] });
    await app.admin.redrive({ consumer });

    expect(await ran(2)).toEqual(['a1', 'a3']);
  });
});

describe('a corrupt record of a blocked key', () => {
  it.each(['hello', 'null', '{}', ''])('keeps its key parked through a restart, if it is %j', async (bytes) => {
    const { nats, app, worker, send, ran, startWorker, parkedKeys } = await withParkedKey();
    await worker.app.close();
    const sequence = await corrupt(nats, BUCKET, keys('mark'), bytes);

    const next = await startWorker();
    await send([...jobs('a', 4), ...jobs('b', 1)]);
    await parked(app, 4);

    expect(await ran(1)).toEqual(['b1']);
    expect(await parkedKeys()).toMatchObject([{ key: 'a', error: await named(next, BUCKET, sequence) }]);
    expect(await app.admin.redrive({ consumer })).toMatchObject({ redriven: 4 });
    expect(await ran(5)).toEqual(['b1', 'a1', 'a2', 'a3', 'a4']);
  });

  it('with no backlog is only named', async () => {
    const { nats, worker, app, ran } = await withParkedKey();
    const { subject } = await stored(nats, BUCKET, keys('mark'));
    const { seq } = await nats.js.publish(subject.replace(/\w+$/, 'other'), 'null');

    expect(await named(worker, BUCKET, seq)).toContain(`nats stream rmm ${BUCKET} ${seq}`);
    await app.admin.redrive({ consumer });
    expect(await ran(3)).toEqual(['a1', 'a2', 'a3']);
  });
});

describe('a corrupt version position', () => {
  it('is named, and makes a gap of the next version of its key alone', async () => {
    const { nats, app, send, ran, settled, startWorker } = await start({ versioned: { gapTimeout: 50 } });
    const first = await startWorker();
    await send(jobs('a', 1));
    await ran(1);
    await settled();
    await first.app.close();
    const sequence = await corrupt(nats, BUCKET, keys('position'), '{"next":"2"}');

    const second = await startWorker();
    await send([...jobs('a', 2), ...jobs('b', 1)]);

    await named(second, BUCKET, sequence);
    expect(await parked(app, 1)).toMatchObject([{ key: 'a', reason: 'gap' }]);
    expect(await ran(2)).toEqual(['a1', 'b1']);
    await app.admin.redrive({ consumer });
    expect(await ran(3)).toEqual(['a1', 'b1', 'a2']);
  });
});

describe('a corrupt lease table', () => {
  it.each(['hello', 'null', '{}'])('is named and replaced, if it is %j', async (bytes) => {
    const { nats, send, ran, status, startWorker } = await start();
    const worker = await startWorker();
    await send(jobs('a', 1));
    await ran(1);

    const sequence = await corrupt(nats, BUCKET, keys('table'), bytes);
    expect((await status()).ordered!.partitions).toHaveLength(1);
    await named(worker, BUCKET, sequence);
    await until(async () => (await stored(nats, BUCKET, keys('table'))).seq > sequence);
    await send(jobs('a', 2));

    expect(await ran(2)).toEqual(['a1', 'a2']);
  });

  it('is not replaced by a new worker while the old owner still trusts its lease', async () => {
    const { nats, send } = await startOrdering();
    const options = { ackWait: '2s', ordered: { key: 'key', partitions: 1 } };
    const runs: { token: number; signal: AbortSignal }[] = [];
    const finish = gate();
    const controller = ordered(options, async (_, { fencingToken, signal }) => {
      runs.push({ token: fencingToken!, signal });
      if (runs.length === 1) await finish.opened;
    });
    await startApp(nats, { controllers: [controller] });
    await send(jobs('a', 1));
    await until(() => runs.length === 1);

    const sequence = await corrupt(nats, BUCKET, keys('table'), 'null');
    const corruptedAt = (await stored(nats, BUCKET, keys('table'))).time.getTime();
    await startApp(nats, { controllers: [controller] });
    const replaced = await stored(nats, BUCKET, keys('table'), sequence);

    expect(runs[0]!.signal.aborted).toBe(true);
    expect(replaced.time.getTime() - corruptedAt).toBeGreaterThanOrEqual(1990);
    finish.open();
    await send(jobs('a', 2));
    await until(() => runs.at(-1)!.token > runs[0]!.token);
  });
});
