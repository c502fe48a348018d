import type { NatsConnection } from '@nats-io/transport-node';
import type { JetStreamHandlerOptions } from 'nest-jetstream';
import { addEffect, MODES, startBoth, startSqlApp, txHandler } from '../sql/support';
import { healthOf } from '../storage/support';
import { allSettled, type AppOptions, handler, publishAll, startApp } from '../support/app';
import { type Nats, startNats } from '../support/nats-server';
import { describeOnPostgres } from '../support/postgres';
import { describeWith, itWithout } from '../support/server-features';
import { gate, range, sleep, sorted, until } from '../support/wait';

const consumer = 'run';

async function start(options: JetStreamHandlerOptions = {}, app: AppOptions = {}, given?: Nats) {
  const nats = given ?? (await startNats());
  const runs: number[] = [];
  const controller = handler('jobs.{id}', { durable: consumer, ...options }, (n) => void runs.push(n));
  return { nats, runs, ...(await startApp(nats, { controllers: [controller], ...app })) };
}

async function handled(nats: Nats, numbers: number[]) {
  await publishAll(nats, 'jobs.a', numbers);
  await allSettled(nats);
}

describeWith('consumerReset')('a reset', () => {
  it('replays from a sequence or a time', async () => {
    const { nats, admin, runs } = await start();
    await handled(nats, [1, 2, 3]);
    await nats.jsm.streams.deleteMessage('JOBS', 3);
    const time = new Date(Date.now() + 2);
    await until(() => Date.now() > time.getTime());
    await handled(nats, [4, 5]);
    const replayed = async (options: object, sequence: number) => {
      runs.length = 0;
      expect(await admin.reset(consumer, options)).toEqual({ sequence, from: 6, deliveredUpTo: 5 });
      await allSettled(nats);
      return sorted(runs);
    };

    expect(await replayed({ sequence: 2 }, 2)).toEqual([2, 4, 5]);
    expect(await replayed({ time }, 4)).toEqual([4, 5]);
    expect(await replayed({ time: new Date(0) }, 1)).toEqual([1, 2, 4, 5]);
    expect(await replayed({ time: new Date(Date.now() + 1e6) }, 6)).toEqual([]);
    expect(await replayed({ sequence: 1, reprocess: true, dryRun: true }, 1)).toEqual([]);
  });

  it('to the ack floor brings back at once what waits for a retry', async () => {
    const nats = await startNats();
    let failures = 1;
    const controller = handler('jobs.a', { durable: consumer, retry: { backoff: ['1h'] } }, () => {
      if (failures-- > 0) throw new Error('down');
    });
    const { admin, logs } = await startApp(nats, { controllers: [controller] });
    await publishAll(nats, 'jobs.a', [1]);
    await until(() => logs.some((line) => line.includes('is retried in 1h')));

    expect(await admin.reset(consumer)).toEqual({ sequence: 1, from: 1, deliveredUpTo: 1 });
    await allSettled(nats);

    expect(failures).toBe(-1);
  });

  it('skips finished work under `idempotency`, and with `reprocess` runs it once more, in busy workers', async () => {
    const first = await start({ idempotency: true });
    const second = await start({ idempotency: true }, {}, first.nats);
    const operator = await startApp(first.nats);
    const runsOf = (n: number) => [...first.runs, ...second.runs].filter((each) => each === n).length;
    await handled(first.nats, range(50));
    await operator.admin.reset(consumer, { sequence: 1 });
    await allSettled(first.nats);
    expect(range(50).map(runsOf)).toEqual(range(50).map(() => 1));

    // Traffic keeps the workers' readings of the epoch fresh, and so as old as they can be.
    let isReset = false;
    const traffic = (async () => {
      while (!isReset) await Promise.all([first.nats.js.publish('jobs.a', '-1'), sleep(5)]);
    })();
    await operator.admin.reset(consumer, { sequence: 1, reprocess: true }).finally(() => (isReset = true));
    await traffic;
    await allSettled(first.nats);
    await operator.admin.reset(consumer, { sequence: 1 });
    await allSettled(first.nats);

    expect(range(50).map(runsOf)).toEqual(range(50).map(() => 2));
  });

  it.each([
    ['back', 1, [1, 2, 3, 4, 5, 6]],
    ['forward', 6, [6]],
  ])('%s by someone else, while handlers run, is carried on from', async (_, sequence, expected) => {
    const nats = await startNats();
    const [release, runs] = [gate(), [] as number[]];
    const controller = handler('jobs.a', { durable: consumer, concurrency: 2, prefetch: 0 }, async (n) => {
      runs.push(n);
      if (n > 2) await release.opened;
    });
    const { app } = await startApp(nats, { controllers: [controller] });
    await publishAll(nats, 'jobs.a', [1, 2, 3, 4, 5, 6]);
    await until(() => runs.length === 4);
    await until(async () => (await nats.jsm.consumers.info('JOBS', consumer)).ack_floor.stream_seq === 2);

    await nats.jsm.consumers.reset('JOBS', consumer, sequence);
    runs.length = 0;
    release.open();
    await allSettled(nats);
    await app.close();

    expect(sorted(runs)).toEqual(expected);
  });

  it('is not taken for lost acks by a worker that reconnects before the replay', async () => {
    const { nats, admin, runs, server } = await start();
    await handled(nats, [1, 2, 3]);
    await admin.pause(consumer);
    await admin.reset(consumer, { sequence: 1 });

    await new Promise((reconnected) => {
      server.on('reconnect', () => reconnected(0));
      void server.unwrap<NatsConnection>().reconnect();
    });
    await until(async () => (await nats.jsm.consumers.info('JOBS', consumer)).num_waiting > 0);
    await admin.resume(consumer);
    await allSettled(nats);

    expect(sorted(runs)).toEqual([1, 1, 2, 2, 3, 3]);
  });

  it('can store a second dead letter for a message, and a redrive runs it once', async () => {
    const nats = await startNats();
    let runs = 0;
    const controller = handler('jobs.a', { durable: consumer, retry: { attempts: 1 } }, () => {
      if (++runs <= 3) throw new Error('down');
    });
    const { admin } = await startApp(nats, { controllers: [controller] });
    const redriveAll = async () => {
      const { redriven } = await admin.redrive({ consumer });
      await allSettled(nats, 'njs1-redrive-shop');
      return redriven;
    };
    await handled(nats, [1]);
    await redriveAll();
    await admin.reset(consumer, { sequence: 1 });
    await allSettled(nats);
    expect(await admin.listDeadLetters()).toHaveLength(2);

    expect([await redriveAll(), runs, await admin.listDeadLetters()]).toEqual([1, 4, []]);
  });

  it('runs a replayed message whose first delivery went to another worker, where it was just finished', async () => {
    const { nats, admin, runs } = await start({ ackWait: '1s', concurrency: 1, prefetch: 0 });
    await handled(nats, [1]);
    await admin.pause(consumer);
    await nats.jsm.consumers.reset('JOBS', consumer, 1);
    // The worker's open pull expires within a second, and so comes to stand behind this one.
    const taken = (await nats.js.consumers.get('JOBS', consumer)).next({ expires: 20_000 });
    await sleep(1500);
    await admin.resume(consumer);

    (await taken)!.nak();
    await allSettled(nats);

    expect(runs).toEqual([1, 1]);
  });

  it.each([
    ['limits', 3, 'skip unhandled messages, from sequence 2 on'],
    ['workqueue', 3, 'strand unhandled messages, from sequence 2 on, in JOBS'],
    ['limits', 9, 'skip future messages, because JOBS ends at 3'],
  ] as const)('needs `force` on a %s stream to go to %d', async (retention, sequence, harm) => {
    const { nats, admin, runs } = await start({}, { streams: [{ name: 'JOBS', subjects: ['jobs.>'], retention }] });
    await handled(nats, [1]);
    await admin.pause(consumer);
    await publishAll(nats, 'jobs.a', [2, 3]);

    await expect(admin.reset(consumer, { sequence })).rejects.toThrow(harm);
    await admin.reset(consumer, { sequence, force: true });
    await admin.resume(consumer);
    await allSettled(nats);

    expect(runs).toEqual(sequence === 3 ? [1, 3] : [1]);
  });

  it("goes back to where a consumer that began at 'new' began, and says that it cannot go further", async () => {
    const nats = await startNats();
    await publishAll(nats, 'jobs.a', [1]);
    const { admin, runs } = await start({ startAt: 'new', idempotency: true }, {}, nats);
    await handled(nats, [2]);

    await expect(admin.reset(consumer, { sequence: 1, reprocess: true })).rejects.toThrow('start at sequence 2');
    await admin.reset(consumer, { sequence: 2 });
    await allSettled(nats);

    expect(runs).toEqual([2]);
  });

  describeOnPostgres.each(MODES)('with transactional: %s', (transactional) => {
    it('commits nothing again, unless `reprocess` is set', async () => {
      const { nats, db } = await startBoth();
      const controller = txHandler('jobs.a', { transactional, durable: consumer }, ({ tx }) => addEffect(tx, 1));
      const { admin } = await startSqlApp(nats, db, { controllers: [controller] });
      const effects = async () => {
        await allSettled(nats);
        await until(async () => (await db.count('njs_staged')) === 0);
        return db.count('effects');
      };
      await publishAll(nats, 'jobs.a', range(20));

      const counts = [await effects()];
      for (const reprocess of [false, true, false]) {
        await admin.reset(consumer, { sequence: 1, reprocess });
        counts.push(await effects());
      }

      expect(counts).toEqual([20, 20, 40, 40]);
    });
  });
});

describeWith('consumerPause').each([[{}], [{ ordered: { key: 'id' } }]])('a pause of %j', (options) => {
  it('holds through a restart, shows in the status, and ends with resume', async () => {
    const first = await start(options);
    await first.admin.pause(consumer);
    await publishAll(first.nats, 'jobs.a', [1, 2]);
    await first.app.close();
    const { admin, runs } = await start({ ...options, ackWait: '5s' }, {}, first.nats);

    await until(async () => (await admin.status()).consumers[0]!.lag === 2);
    expect((await admin.status()).consumers).toMatchObject([{ paused: true, unsettled: 0 }]);
    await admin.resume(consumer);
    await until(() => runs.length === 2);

    expect([first.runs, (await admin.status()).consumers[0]!.paused]).toEqual([[], false]);
  });

  it('does not count towards a stall once it has ended', async () => {
    const app = await start(options);
    const { nats, admin } = app;
    const stallAfter = 3000;
    await admin.pause(consumer);
    await publishAll(nats, 'jobs.a', [1]);
    const oldestAt = await until(async () => (await admin.status()).consumers[0]!.oldestAt);
    await until(() => Date.now() - oldestAt.getTime() > stallAfter + 500);

    await admin.resume(consumer);

    const [{ consumers }, health] = await Promise.all([admin.status({ stallAfter }), healthOf(app, stallAfter)]);
    expect([consumers[0]!.problems, health.problems]).toEqual([[], []]);
  });
});

describe('what cannot be done', () => {
  it('is refused by name', async () => {
    const { admin } = await start({ ordered: { key: 'id' } });

    await expect(admin.reset(consumer)).rejects.toThrow(/is `ordered`, and cannot be reset.*new `durable`/);
    await expect(admin.reset('rnu')).rejects.toThrow("no consumer 'rnu'");
    await expect(admin.reset(consumer, { sequence: 1, time: new Date() })).rejects.toThrow('either `sequence` or');
    await expect(admin.reset(consumer, { sequence: 0 })).rejects.toThrow('`sequence` must be');
  });

  itWithout('consumerReset')('is refused with the version that a reset needs', async () => {
    const { admin } = await start();

    await expect(admin.reset(consumer)).rejects.toThrow('reset needs nats-server 2.14 or later');
  });

  itWithout('consumerPause')('is refused with the version that a pause needs', async () => {
    const { admin } = await start();

    await expect(admin.pause(consumer)).rejects.toThrow('pause needs nats-server 2.11 or later');
  });
});
