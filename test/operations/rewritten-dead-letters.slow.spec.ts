import { NonRetryableError } from 'nest-jetstream';
import { allSettled, deadLetters, handler, publishAll, startApp } from '../support/app';
import { startCluster, startNats } from '../support/nats-server';
import { startProxy } from '../support/proxy';
import { itWith } from '../support/server-features';
import { gate, until } from '../support/wait';

const DEAD = 'njs1-dead-shop';

const fail = () => Promise.reject(new NonRetryableError('broken'));

/** A letter is stored and its worker is gone, but the server was not told to give the message up. */
async function letterOfUnsettledMessage(payload: unknown = 1) {
  const nats = await startNats('max_payload: 8192');
  const proxy = await startProxy(nats.server);
  proxy.drops = ({ body }) => body === '+TERM';
  const controllers = [handler('jobs.run', { durable: 'run', ackWait: '300ms' }, fail)];
  const first = await startApp(proxy, { controllers, shutdownTimeout: '1ms' });
  await publishAll(nats, 'jobs.run', [payload]);
  const [letter] = await deadLetters(first, 1);
  await first.app.close();
  const operator = await startApp(nats);
  return { nats, operator, letter: letter!, startWorker: () => startApp(nats, { controllers }) };
}

describe('a message that comes back after its letter was stored', () => {
  itWith('forgettingRefusedIds')('gets no second letter when the first was discarded meanwhile', async () => {
    const { nats, operator, letter, startWorker } = await letterOfUnsettledMessage();
    await operator.admin.discard({ ids: [letter.id] });

    await startWorker();
    await allSettled(nats);

    expect(await operator.admin.listDeadLetters()).toEqual([]);
  });

  it('leaves no parts behind that no letter owns, when it is too large for one message', async () => {
    const { nats, operator, letter, startWorker } = await letterOfUnsettledMessage('x'.repeat(8000));
    await operator.admin.discard({ ids: [letter.id] });
    await startWorker();
    await allSettled(nats);

    await operator.admin.discard({ consumer: 'run', all: true });

    expect((await nats.jsm.streams.info(DEAD)).state.messages).toBe(0);
  });

  it("gets a letter with the first one's time, by which a redrive knows it, once the stream has forgotten that", async () => {
    const { nats, operator, letter, startWorker } = await letterOfUnsettledMessage();
    await nats.jsm.streams.delete(DEAD);

    await startWorker();

    expect(await deadLetters(operator, 1)).toMatchObject([{ failedAt: letter.failedAt }]);
  });

  it("gets a letter with the first one's time when it is an ordered handler's redrive that failed again", async () => {
    const nats = await startNats();
    const proxy = await startProxy(nats.server);
    proxy.drops = ({ body }) => body === '+TERM';
    const options = {
      durable: 'run',
      ackWait: '1s',
      ordered: { key: 'id', copy: false, onExhausted: 'skip' as const },
    };
    const controllers = [handler('jobs.{id}', options, fail)];
    const first = await startApp(proxy, { controllers, shutdownTimeout: '1ms' });
    await publishAll(nats, 'jobs.a', [1]);
    await deadLetters(first, 1);
    await first.admin.redrive({ consumer: 'run' });
    const [letter] = await deadLetters(first, 1);
    await first.app.close();
    await nats.jsm.streams.delete(DEAD);

    const second = await startApp(nats, { controllers });

    expect(await deadLetters(second, 1)).toMatchObject([{ failedAt: letter!.failedAt }]);
  });
});

describe('a letter that is there again after its redrive', () => {
  it('does not keep the letter of that redrive from running', async () => {
    const nats = await startNats();
    const attempt = gate();
    let runs = 0;
    const run = async () => {
      if (++runs === 2) await attempt.opened;
      if (runs <= 2) throw new NonRetryableError('broken');
    };
    const app = await startApp(nats, { controllers: [handler('jobs.run', { durable: 'run' }, run)] });
    await publishAll(nats, 'jobs.run', [1]);
    await deadLetters(app, 1);
    const stored = (await nats.jsm.streams.getMessage(DEAD, { seq: 1 }))!;
    await app.admin.redrive({ consumer: 'run' });
    await until(() => runs === 2);
    await nats.js.publish(stored.subject, stored.data);
    attempt.open();
    await deadLetters(app, 2);

    expect((await app.admin.redrive({ consumer: 'run' })).redriven).toBe(1);
    await until(() => runs === 3);
  });
});

describe.each([
  ['one server', startNats, 1],
  ['a cluster', startCluster, 3],
])('a letter that a full stream refuses, on %s', (_, start, num_replicas) => {
  it('is not taken for a duplicate once there is room', async () => {
    const nats = await start();
    const app = await startApp(nats, {
      streams: [{ name: 'JOBS', subjects: ['jobs.>'], num_replicas }],
      deadLetters: { maxMessages: 1 },
      controllers: [handler('jobs.run', { durable: 'run' }, fail)],
    });
    await publishAll(nats, 'jobs.run', [1]);
    await deadLetters(app, 1);
    await publishAll(nats, 'jobs.run', [2]);
    await until(() => app.errors.some(({ message }) => message.includes('could not be stored')));

    await nats.jsm.streams.update(DEAD, { max_msgs: 2 });

    expect(await deadLetters(app, 2)).toMatchObject([{ sequence: 1 }, { sequence: 2 }]);
  }, 120_000);
});
