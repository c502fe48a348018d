import { Injectable } from '@nestjs/common';
import { JetStreamPublisher } from 'nest-jetstream';
import { allSettled, handler, publishAll, startApp } from '../support/app';
import { startNats } from '../support/nats-server';
import { startProxy } from '../support/proxy';
import { gate, range, sleep, until } from '../support/wait';
import { startWorker } from '../support/worker';

describe('SIGTERM in the middle of a job', () => {
  it.each([
    ['a standalone worker', false],
    ['a hybrid application', true],
  ])('lets %s finish, publish and ack before its providers are destroyed', async (_, hybrid) => {
    const nats = await startNats();
    const proxy = await startProxy(nats.server);
    const options = { ackWait: '600ms', durable: 'run' };
    const worker = await startWorker({ url: proxy.url, hybrid, handler: options });
    await publishAll(nats, 'jobs.run', [{ n: 1, waitsForSignal: true, publishes: 'jobs.done' }]);
    await worker.until('start');
    let rivalRuns = 0;
    await startApp(nats, { controllers: [handler('jobs.run', options, () => rivalRuns++)] });

    worker.signal('SIGTERM');
    await worker.until('draining');
    const before = proxy.acks('+WPI').length;
    await until(() => proxy.acks('+WPI').length >= before + 6);
    worker.signal('SIGUSR2');
    await worker.exited;

    const story = worker.events.map(({ event }) => event).slice(2);
    expect(story).toEqual(['start', 'draining', 'end', 'root-destroyed', 'pool-closed', 'closed']);
    expect(await nats.jsm.consumers.info('JOBS', 'run')).toMatchObject({
      num_ack_pending: 0,
      delivered: { consumer_seq: 1 },
    });
    expect(await nats.jsm.streams.getMessage('JOBS', { last_by_subj: 'jobs.done' })).not.toBeNull();
    expect(rivalRuns).toBe(0);
  });

  it.each([true, false])('leaves nothing that keeps the process alive (server up: %s)', async (serverIsUp) => {
    const nats = await startNats();
    const worker = await startWorker({
      url: nats.url,
      exitsByItself: true,
      handler: { idempotency: true, timeout: '1h', ackWait: '10m' },
    });
    await publishAll(
      nats,
      'jobs.run',
      range(100).map((n) => ({ n })),
    );
    await allSettled(nats);
    if (!serverIsUp) {
      await nats.server.stop();
      await worker.until('disconnected');
    }

    worker.signal('SIGTERM');

    await until(() => worker.hasExited);
    expect(await worker.exited).toEqual({ code: 0, signal: null });
  });
});

describe('closing the application', () => {
  it('waits for the confirmation of the last ack', async () => {
    const nats = await startNats();
    const proxy = await startProxy(nats.server);
    proxy.drops = ({ body }) => body === '+ACK' && proxy.acks('+ACK').length === 1;
    const { app } = await startApp(proxy, {
      controllers: [handler('jobs.run', { durable: 'run', ackWait: '4s' }, () => {})],
    });
    await publishAll(nats, 'jobs.run', [1]);
    await until(() => proxy.acks('+ACK').length === 1);

    await app.close();

    expect((await nats.jsm.consumers.info('JOBS', 'run')).num_ack_pending).toBe(0);
  });

  it('aborts the signal at shutdownTimeout, says what was left, and spends no attempt', async () => {
    const nats = await startNats();
    const never = gate();
    const started: string[] = [];
    const options = { durable: 'run', ackWait: '1s', retry: { attempts: 1 } };
    const first = await startApp(nats, {
      shutdownTimeout: '100ms',
      controllers: [
        handler('jobs.*', options, (_, { subject, signal }) => {
          started.push(subject);
          return subject === 'jobs.obedient' ? sleep(60_000, 0, { signal }) : never.opened;
        }),
      ],
    });
    await publishAll(nats, 'jobs.obedient', [1]);
    await publishAll(nats, 'jobs.stubborn', [2]);
    await until(() => started.length === 2);

    await first.app.close();

    expect(first.errors).toMatchObject([
      {
        source: 'shutdown',
        consumer: 'run',
        message: expect.stringMatching(/100ms.*2 message.*jobs.obedient.*jobs.stubborn/),
      },
    ]);
    const again: string[] = [];
    const second = await startApp(nats, {
      controllers: [handler('jobs.*', options, (_, ctx) => again.push(`${ctx.subject} ${ctx.attempt}`))],
    });
    await allSettled(nats);
    expect(again.sort()).toEqual(['jobs.obedient 1', 'jobs.stubborn 1']);
    expect(await second.admin.listDeadLetters()).toEqual([]);
  });

  it("lets a provider's destroy hook publish", async () => {
    @Injectable()
    class Farewell {
      constructor(private readonly publisher: JetStreamPublisher) {}

      onModuleDestroy() {
        return this.publisher.publish('jobs.bye');
      }
    }
    const nats = await startNats();
    const { app } = await startApp(nats, { providers: [Farewell] });

    await app.close();

    expect((await nats.jsm.streams.info('JOBS')).state.messages).toBe(1);
  });
});
