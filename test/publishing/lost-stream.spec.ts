import { JetStreamClientProxy } from 'nest-jetstream';
import { firstValueFrom } from 'rxjs';
import { startApp } from '../support/app';
import { startNats } from '../support/nats-server';
import { startProxy } from '../support/proxy';
import { itWith } from '../support/server-features';
import { range } from '../support/wait';
import { failureOf, startPublisher, storedCount } from './publishing-app';

async function watched() {
  const nats = await startNats();
  const proxy = await startProxy(nats.server);
  const app = await startApp(proxy);
  await nats.jsm.streams.delete('JOBS');
  const creations = () => proxy.sent.filter(({ subject }) => subject === '$JS.API.STREAM.CREATE.JOBS').length - 1;
  return { nats, creations, ...app };
}

describe('a declared stream that a service with no handlers loses', () => {
  it('is recreated as declared by the next publish, each time', async () => {
    const { nats, publisher, logs } = await startPublisher({
      streams: [{ name: 'JOBS', subjects: ['jobs.*'], max_msgs: 7 }],
    });
    for (const round of range(2)) {
      await nats.jsm.streams.delete('JOBS');
      expect(await publisher.publish('jobs.a', round)).toMatchObject({ stream: 'JOBS', sequence: 1 });
    }

    expect((await nats.jsm.streams.info('JOBS')).config.max_msgs).toBe(7);
    expect(logs.join()).toContain('Stream JOBS was gone and has been recreated');
  });

  it('is recreated once for many publishes at once', async () => {
    const { nats, publisher, creations } = await watched();

    await publisher.publishMany(range(1000).map((data) => ({ subject: 'jobs.a', data })));

    expect(await storedCount(nats)).toBe(1000);
    expect(creations()).toBe(1);
  });

  it('gets the messages of a batch in their order', async () => {
    const { publisher } = await watched();

    const results = await publisher.publishMany(range(200).map((data) => ({ subject: `jobs.${data % 7}`, data })));

    expect(results.map(({ sequence }) => sequence - 1)).toEqual(range(200));
  });

  it('is recreated for the client proxy', async () => {
    const { app } = await watched();

    expect(await firstValueFrom(app.get(JetStreamClientProxy).emit('jobs.a', 1))).toMatchObject({ sequence: 1 });
  });

  itWith('schedules')(
    'is recreated for a delayed message, whether or not its configuration was read before',
    async () => {
      const { nats, publisher } = await startPublisher({
        streams: [{ name: 'JOBS', subjects: ['jobs.>'], allow_msg_schedules: true }],
      });
      for (const round of range(2)) {
        await nats.jsm.streams.delete('JOBS');
        expect(await publisher.publish('jobs.a', round, { delay: '1h' })).toMatchObject({ sequence: 1 });
      }
    },
  );

  it("fails publishes with the server's reason if it cannot be created, without asking for each", async () => {
    const { nats, publisher, creations } = await watched();
    await nats.jsm.streams.add({ name: 'RIVAL', subjects: ['jobs.b'] });

    for (const _ of range(100)) {
      expect(await failureOf(publisher.publish('jobs.a', 1))).toMatchObject({
        code: 'no-stream',
        message: expect.stringMatching(/could not be recreated: .*overlap/),
      });
    }
    expect(creations()).toBeLessThan(50);
  });
});

it('a declared stream whose subject was taken away is left as it is', async () => {
  const { nats, publisher } = await startPublisher();
  await nats.jsm.streams.update('JOBS', { subjects: ['other.>'] });

  expect(await failureOf(publisher.publish('jobs.a', 1))).toMatchObject({ code: 'no-stream' });
});
