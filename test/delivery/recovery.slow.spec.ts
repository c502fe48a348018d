import { headers, type NatsConnection } from '@nats-io/transport-node';
import { allSettled, handler, publishAll, startApp } from '../support/app';
import { startCluster, startNats } from '../support/nats-server';
import { startProxy } from '../support/proxy';
import { describeWith } from '../support/server-features';
import { gate, range, sorted, until } from '../support/wait';

function recorder(options = {}) {
  const runs: any[] = [];
  return {
    runs,
    controllers: [handler('jobs.run', { durable: 'run', ...options }, (job) => void runs.push(job))],
  };
}

describe('a connection that the client gives up', () => {
  it('is reopened in place', async () => {
    const nats = await startNats();
    const { runs, controllers } = recorder();
    const app = await startApp(nats, { controllers });
    const events: string[] = [];
    app.server.on('disconnect', () => events.push('disconnect'));
    app.server.on('reconnect', () => events.push('reconnect'));
    const closed = app.server.unwrap<NatsConnection>();

    await closed.close();
    await app.publisher.publish('jobs.run', 1);

    await until(() => runs.length === 1);
    expect(app.server.unwrap()).not.toBe(closed);
    expect(events).toEqual(['disconnect', 'reconnect']);
  });
});

describe('a deleted consumer', () => {
  it('is recreated each time where it stood, and says so', async () => {
    const nats = await startNats();
    const { runs, controllers } = recorder({ ackWait: '1s' });
    const app = await startApp(nats, { controllers });
    const events: string[] = [];
    app.server.on('consumerInterrupted', ({ consumer }) => events.push(`${consumer} interrupted`));
    app.server.on('consumerResumed', ({ consumer }) => events.push(`${consumer} resumed`));

    for (const n of range(3)) {
      await until(async () => (await nats.jsm.consumers.info('JOBS', 'run')).num_waiting > 0);
      await nats.jsm.consumers.delete('JOBS', 'run');
      await publishAll(nats, 'jobs.run', [n]);
      await until(() => runs.includes(n));
      await allSettled(nats);
    }

    expect(runs).toEqual(range(3));
    expect(events).toEqual(range(3).flatMap(() => ['run interrupted', 'run resumed']));
    expect(app.errors).toContainEqual(expect.objectContaining({ source: 'consumer', consumer: 'run' }));
  });

  it('does not replay what earlier workers finished', async () => {
    const nats = await startNats();
    const { runs, controllers } = recorder();
    await publishAll(nats, 'jobs.run', range(5));
    const earlier = await startApp(nats, { controllers });
    await allSettled(nats);
    await earlier.app.close();
    await startApp(nats, { controllers });

    await nats.jsm.consumers.delete('JOBS', 'run');
    await publishAll(nats, 'jobs.run', [5]);
    await until(() => runs.includes(5));

    expect(sorted(runs)).toEqual(range(6));
  });

  it('does not replay what another worker finished while this one was busy', async () => {
    const nats = await startNats();
    const proxy = await startProxy(nats.server);
    const { runs, controllers } = recorder({ concurrency: 1 });
    await startApp(proxy, { controllers });
    const other = await startApp(nats, { controllers });
    await publishAll(nats, 'jobs.run', range(20));
    await allSettled(nats);
    await other.app.close();
    const reads = () => proxy.sent.filter(({ subject }) => subject.includes('CONSUMER.INFO')).length;
    const before = reads();
    await publishAll(nats, 'jobs.run', [20]);
    await until(() => reads() >= before + 2);

    await nats.jsm.consumers.delete('JOBS', 'run');
    await publishAll(nats, 'jobs.run', [21]);
    await until(() => runs.includes(21));

    expect(sorted(runs)).toEqual(range(22));
  });

  it('does not go back before its start when nothing was acked yet', async () => {
    const nats = await startNats();
    await publishAll(nats, 'jobs.run', ['before']);
    const runs: string[] = [];
    const options = { durable: 'run', startAt: 'new' as const, retry: { backoff: ['1h'] } };
    const controllers = [handler('jobs.run', options, (job) => Promise.reject(new Error(`${runs.push(job)}`)))];
    const first = await startApp(nats, { controllers });
    await publishAll(nats, 'jobs.run', ['after']);
    await until(() => runs.length === 1);
    await first.app.close();
    await startApp(nats, { controllers });

    await nats.jsm.consumers.delete('JOBS', 'run');

    await until(() => runs.length > 1);
    expect(runs).toEqual(['after', 'after']);
  });

  it('is asked at a steady pace while it cannot be recreated', async () => {
    const nats = await startNats();
    await publishAll(nats, 'jobs.run', []);
    const config = { durable_name: 'run', ack_policy: 'explicit' } as const;
    await nats.jsm.consumers.add('JOBS', config);
    const proxy = await startProxy(nats.server);
    const { runs, controllers } = recorder({ bind: true });
    const app = await startApp(proxy, { controllers });
    await until(async () => (await nats.jsm.consumers.info('JOBS', 'run')).num_waiting > 0);
    const before = proxy.pulls().length;

    await nats.jsm.consumers.delete('JOBS', 'run');
    await until(() => proxy.pulls().length >= before + 6);

    const pulls = proxy.pulls().slice(before);
    expect(pulls[5]!.at - pulls[0]!.at).toBeGreaterThan(2000);
    expect(app.errors).toContainEqual(
      expect.objectContaining({ message: expect.stringContaining('bound consumer is never created') }),
    );
    await nats.jsm.consumers.add('JOBS', config);
    await publishAll(nats, 'jobs.run', [1]);
    await until(() => runs.length === 1);
  });
});

describe('a deleted stream', () => {
  it("is recreated, and an old job's ack does not settle the new message that has its sequence", async () => {
    const nats = await startNats();
    const finish = { old: gate(), new: gate() };
    const ids: string[] = [];
    let ended = 0;
    const app = await startApp(nats, {
      controllers: [
        handler('jobs.run', { durable: 'run' }, async (age: 'old' | 'new', ctx) => {
          ids.push(ctx.id);
          await finish[age].opened;
          ended++;
        }),
      ],
    });
    await nats.js.publish('jobs.run', '"old"');
    await until(() => ids.length === 1);

    await nats.jsm.streams.delete('JOBS');
    await until(() => nats.js.publish('jobs.run', '"new"').catch(() => false));
    await until(() => ids.length === 2);
    finish.old.open();
    await until(() => ended === 1);
    await app.publisher.publish('jobs.other');

    expect((await nats.jsm.consumers.info('JOBS', 'run')).num_ack_pending).toBe(1);
    expect(ids).toEqual([expect.stringMatching(/^JOBS:1:\d{19}$/), expect.stringMatching(/^JOBS:1:\d{19}$/)]);
    expect(ids[0]).not.toBe(ids[1]);
    finish.new.open();
    await allSettled(nats);
  });
});

describe('a stream that is deleted and recreated', () => {
  it('is read from its start, not from where the old consumer stood', async () => {
    const nats = await startNats();
    const { runs, controllers } = recorder();
    await publishAll(nats, 'jobs.run', range(3));
    const earlier = await startApp(nats, { controllers });
    await allSettled(nats);
    await earlier.app.close();
    await startApp(nats, { controllers, streams: [] });

    await nats.jsm.streams.delete('JOBS');
    await publishAll(nats, 'jobs.run', ['new']);

    await until(() => runs.includes('new'));
  });

  it('is noticed by a worker that is too busy to pull, whose ack then spares the new message', async () => {
    const nats = await startNats();
    const proxy = await startProxy(nats.server);
    const finish = gate();
    const runs: string[] = [];
    const controllers = [
      handler('jobs.run', { durable: 'run', concurrency: 1, retry: { backoff: ['1h'] } }, (age) => {
        runs.push(age);
        return age === 'old' ? finish.opened : Promise.reject(new Error('later'));
      }),
    ];
    const busy = await startApp(proxy, { controllers });
    await publishAll(nats, 'jobs.run', ['old']);
    await until(() => runs.length === 1);
    await startApp(nats, { controllers });

    await nats.jsm.streams.delete('JOBS');
    await until(() => nats.js.publish('jobs.run', '"new"').catch(() => false));
    await until(() => runs.length === 2);
    const reads = () => proxy.sent.filter(({ subject }) => subject.includes('CONSUMER.INFO')).length;
    const before = reads();
    await until(() => reads() >= before + 2);
    finish.open();
    await busy.app.close();

    expect((await nats.jsm.consumers.info('JOBS', 'run')).num_ack_pending).toBe(1);
  });
});

describe('a worker whose connection was cut', () => {
  it('sends its acks and extensions before it pulls again', async () => {
    const nats = await startNats();
    const proxy = await startProxy(nats.server);
    const [finished, running] = [gate(), gate()];
    let started = 0;
    const app = await startApp(proxy, {
      controllers: [handler('jobs.run', { ackWait: '1h' }, (n) => (started++, (n ? running : finished).opened))],
    });
    await publishAll(nats, 'jobs.run', range(2));
    await until(() => started === 2);
    const pulls = proxy.pulls().length;
    app.server.on('disconnect', finished.open);

    proxy.cut();
    await until(() => proxy.pulls().length > pulls);

    const before = proxy.sent.slice(0, proxy.sent.indexOf(proxy.pulls()[pulls]!));
    expect(['+ACK', '+WPI'].map((word) => proxy.acks(word).some((ack) => before.includes(ack)))).toEqual([true, true]);
    running.open();
  });
});

describe('an idle consumer', () => {
  it('has one pull open in each window, ignores a late status, and delivers at once', async () => {
    const nats = await startNats();
    const proxy = await startProxy(nats.server);
    const { runs, controllers } = recorder({ ackWait: '1s' });
    const app = await startApp(proxy, { controllers });
    const pulls = () => proxy.pulls().filter(({ reply }) => reply);
    await until(() => pulls().length >= 4);

    for (const { reply } of pulls().slice(0, 3))
      nats.nc.publish(reply!, '', { headers: headers(408, 'Request Timeout') });
    await until(() => pulls().length >= 5);
    await publishAll(nats, 'jobs.run', [1]);
    await until(() => runs.length === 1);

    const gaps = range(4).map((n) => pulls()[n + 1]!.at - pulls()[n]!.at);
    expect(Math.min(...gaps)).toBeGreaterThan(900);
    expect(app.errors).toEqual([]);
  });

  it('takes heartbeats for health through a long pull', async () => {
    const nats = await startNats();
    const proxy = await startProxy(nats.server);
    const app = await startApp(proxy, { controllers: recorder({ ackWait: '11s' }).controllers });
    await until(() => proxy.pulls().filter(({ reply }) => reply).length === 2);
    expect(app.errors).toEqual([]);
  });

  it('pulls again when a pull is silently lost', async () => {
    const nats = await startNats();
    const proxy = await startProxy(nats.server);
    proxy.drops = (command) => command === proxy.pulls().find(({ reply }) => reply);
    await publishAll(nats, 'jobs.run', [1]);
    const { runs, controllers } = recorder({ ackWait: '1s' });

    const app = await startApp(proxy, { controllers });

    await until(() => runs.length === 1);
    expect(app.errors).toMatchObject([{ source: 'consumer', message: expect.stringContaining('heartbeats') }]);
  });
});

describe('a consumer on a cluster', () => {
  it('resumes after each of ten changes of its leader, says so, and runs nothing twice', async () => {
    const nats = await startCluster();
    const { runs, controllers } = recorder();
    const app = await startApp(nats, {
      controllers,
      streams: [{ name: 'JOBS', subjects: ['jobs.>'], num_replicas: 3 }],
    });
    let resumed = 0;
    app.server.on('consumerResumed', () => resumed++);

    for (const n of range(10)) {
      await until(async () => (await nats.jsm.consumers.info('JOBS', 'run').catch(() => undefined))?.num_waiting);
      await nats.nc.request('$JS.API.CONSUMER.LEADER.STEPDOWN.JOBS.run', '', { timeout: 5000 });
      await until(() => app.errors.filter(({ source }) => source === 'consumer').length > n);
      await app.publisher.publish('jobs.run', n);
      // Well short of the 10 s after which missed heartbeats would have brought it back anyway.
      await until(() => runs.includes(n), 7000);
    }

    expect(runs).toEqual(range(10));
    expect(resumed).toBeGreaterThanOrEqual(10);
    for (const own of ['njs1-dead-shop', 'KV_njs1-attempts-shop']) {
      expect((await nats.jsm.streams.info(own)).config.num_replicas).toBe(3);
    }
  }, 120_000);
});

describeWith('consumerReset')('a consumer that an operator moves back', () => {
  it('replays messages that this worker has just finished, even right after a reconnect', async () => {
    const nats = await startNats();
    const { runs, controllers } = recorder();
    const proxy = await startProxy(nats.server);
    await startApp(proxy, { controllers });
    await publishAll(nats, 'jobs.run', range(3));
    await allSettled(nats);
    const pulls = proxy.pulls().length;
    proxy.cut();
    await until(() => proxy.connections === 2 && proxy.pulls().length > pulls);

    await nats.jsm.consumers.reset('JOBS', 'run', 1);

    await until(() => runs.length === 6);
    expect(runs).toEqual([0, 1, 2, 0, 1, 2]);
  });
});
