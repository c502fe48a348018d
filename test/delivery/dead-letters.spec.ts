import { randomBytes } from 'node:crypto';
import { Controller, ValidationPipe } from '@nestjs/common';
import { Payload } from '@nestjs/microservices';
import { headers } from '@nats-io/transport-node';
import { IsInt } from 'class-validator';
import { JetStreamHandler, NonRetryableError } from 'nest-jetstream';
import { allSettled, deadLetters, handler, publishAll, startApp } from '../support/app';
import { startNats } from '../support/nats-server';
import { startProxy } from '../support/proxy';
import { range, until } from '../support/wait';

const DEAD = 'njs1-dead-shop';
const refuse = (message = 'no') => Promise.reject(new NonRetryableError(message));

describe('a dead letter', () => {
  it('holds all of the original, and outlives it', async () => {
    const nats = await startNats();
    const app = await startApp(nats, {
      controllers: [handler('jobs.{kind}', { durable: 'run' }, () => refuse('first line\r\nsecond line\n\u001b[31m'))],
    });
    const events: unknown[] = [];
    app.server.on('deadLetter', (event) => events.push(event));
    const sent = headers();
    sent.append('Tag', 'one');
    sent.append('Tag', 'zwei ü');
    await nats.js.publish('jobs.ünï', '{ "a":\n1 }', {
      headers: sent,
      msgID: 'm-1',
      expect: { lastSequence: 0 },
    });
    await allSettled(nats);
    await nats.jsm.streams.purge('JOBS');

    const [letter, ...others] = await app.admin.listDeadLetters();
    expect(others).toEqual([]);
    expect(letter).toMatchObject({
      consumer: 'run',
      subject: 'jobs.ünï',
      stream: 'JOBS',
      sequence: 1,
      attempts: 1,
      error: { name: 'NonRetryableError', message: 'first line\r\nsecond line\n\u001b[31m' },
    });
    expect(Buffer.from(letter!.data).toString()).toBe('{ "a":\n1 }');
    expect([letter!.headers.values('Tag'), letter!.headers.get('Nats-Msg-Id')]).toEqual([['one', 'zwei ü'], 'm-1']);
    expect(Math.abs(letter!.failedAt.getTime() - Date.now())).toBeLessThan(60_000);
    expect(events).toMatchObject([{ consumer: 'run', sequence: 1, reason: 'non-retryable' }]);
    expect(app.logs.filter((line) => line.includes('second line'))).toEqual([expect.not.stringMatching(/\p{Cc}/u)]);
  });

  it('is made at once of bytes that cannot be decoded, and of a payload that is not valid', async () => {
    class Job {
      @IsInt() n!: number;
    }
    let runs = 0;
    @Controller()
    class Jobs {
      @JetStreamHandler('jobs.run', { retry: { backoff: ['1h'] } })
      run(@Payload(new ValidationPipe()) _job: Job) {
        runs++;
      }
    }
    const nats = await startNats();
    const app = await startApp(nats, { controllers: [Jobs] });
    const bodies = [Buffer.from('{"n":'), Buffer.from([0x22, 0xc3, 0x28, 0x22]), Buffer.from('{"n":"one"}')];

    for (const body of bodies) await nats.js.publish('jobs.run', body);
    await allSettled(nats);

    const letters = (await app.admin.listDeadLetters()).sort((a, b) => a.sequence - b.sequence);
    expect(letters).toMatchObject([
      { reason: 'undecodable', attempts: 1, error: { message: expect.stringContaining('not JSON') } },
      { reason: 'undecodable', attempts: 1, error: { message: expect.stringContaining('UTF-8') } },
      { reason: 'invalid', attempts: 1, error: { message: expect.stringContaining('n must be an integer') } },
    ]);
    expect(letters.map(({ data }) => Buffer.from(data))).toEqual(bodies);
    expect(runs).toBe(0);
  });

  it.each([1024 * 1024, 4096])('keeps every byte of a payload as large as a max_payload of %i', async (limit) => {
    const nats = await startNats(`max_payload: ${limit}`);
    const app = await startApp(nats, {
      controllers: [handler('jobs.run', {}, () => refuse('"\n'.repeat(50_000)))],
    });
    const bodies = [randomBytes(limit), Buffer.from(JSON.stringify('x'.repeat(limit - 2)))];

    for (const body of bodies) await nats.js.publish('jobs.run', body);
    await allSettled(nats);

    const letters = (await app.admin.listDeadLetters()).sort((a, b) => a.sequence - b.sequence);
    expect(letters.map(({ data }, index) => bodies[index]!.equals(data))).toEqual([true, true]);
    expect(letters[1]!.error.message).toMatch(/^("\n){50}/);
    expect(app.errors).toEqual([]);
  });

  it('is made once, and the handler is not run again, when the termination is lost with its worker', async () => {
    const nats = await startNats();
    const proxy = await startProxy(nats.server);
    proxy.drops = ({ body }) => body === '+TERM';
    let runs = 0;
    const controllers = [handler('jobs.run', { ackWait: '300ms' }, () => (runs++, refuse()))];
    const first = await startApp(proxy, { controllers, shutdownTimeout: 0 });
    await publishAll(nats, 'jobs.run', [1]);
    await until(() => proxy.acks('+TERM').length > 0);
    await first.app.close();

    const second = await startApp(nats, { controllers });
    await allSettled(nats);

    expect(runs).toBe(1);
    expect(await second.admin.listDeadLetters()).toHaveLength(1);
  });

  it('is made for each of two messages that had the same sequence in two lives of a stream', async () => {
    const nats = await startNats();
    const app = await startApp(nats, { controllers: [handler('jobs.run', {}, () => refuse())] });
    await app.publisher.publish('jobs.run', 'old');
    await allSettled(nats);

    await nats.jsm.streams.delete('JOBS');
    await until(() => app.publisher.publish('jobs.run', 'new').catch(() => false));

    expect(await deadLetters(app, 2)).toMatchObject([{ sequence: 1 }, { sequence: 1 }]);
  });
});

describe('while dead letters cannot be stored', () => {
  async function start() {
    const nats = await startNats();
    const runs: unknown[] = [];
    const controllers = [
      handler('jobs.run', { durable: 'run' }, (job) => (runs.push(job), job === 'good' || refuse('the real error'))),
    ];
    const apps = [await startApp(nats, { controllers }), await startApp(nats, { controllers })];
    const reports = () => apps.flatMap(({ errors }) => errors).filter(({ source }) => source === 'dead-letter');
    return { nats, runs, app: apps[0]!, reports };
  }

  it('a full stream is reported, and the original is kept but not run again', async () => {
    const { nats, runs, app, reports } = await start();
    await nats.jsm.streams.update(DEAD, { max_bytes: 1 });

    await publishAll(nats, 'jobs.run', ['bad']);
    await until(() => reports().length >= 3);
    await publishAll(nats, 'jobs.run', ['good']);
    await until(async () => runs.length === 2 && (await nats.jsm.consumers.info('JOBS', 'run')).num_ack_pending === 1);
    await nats.jsm.streams.update(DEAD, { max_bytes: -1 });
    await allSettled(nats);

    expect(runs).toEqual(['bad', 'good']);
    expect(reports()[0]!.message).toMatch(/could not be stored.*max/);
    expect(await app.admin.listDeadLetters()).toMatchObject([
      { attempts: 1, error: { name: 'NonRetryableError', message: 'the real error' } },
    ]);
  });

  it('a missing stream is reported and recreated', async () => {
    const { nats, runs, app, reports } = await start();
    await nats.jsm.streams.delete(DEAD);

    await publishAll(nats, 'jobs.run', ['bad']);
    await allSettled(nats);

    expect(runs).toEqual(['bad']);
    expect(reports()[0]!.message).toContain(`${DEAD} was missing`);
    expect(await app.admin.listDeadLetters()).toHaveLength(1);
  });
});

describe('listing dead letters', () => {
  it('filters by consumer and pages by id', async () => {
    const nats = await startNats();
    const controllers = ['a', 'b'].map((durable) => handler('jobs.run', { durable, concurrency: 1 }, () => refuse()));
    const app = await startApp(nats, { controllers });
    await publishAll(nats, 'jobs.run', range(5));
    await allSettled(nats);

    const first = await app.admin.listDeadLetters({ consumer: 'b', limit: 2 });
    const rest = await app.admin.listDeadLetters({ consumer: 'b', after: first[1]!.id });

    expect(first).toHaveLength(2);
    expect([...first, ...rest].map(({ consumer, sequence }) => `${consumer}${sequence}`).sort()).toEqual([
      'b1',
      'b2',
      'b3',
      'b4',
      'b5',
    ]);
    expect(await app.admin.listDeadLetters()).toHaveLength(10);
    await expect(app.admin.listDeadLetters({ consumer: '>' })).rejects.toThrow('`consumer` must be');
    await expect(app.admin.listDeadLetters({ after: '7' })).rejects.toThrow("a dead letter's id");
  });

  it('returns nothing for a service that has never had a handler', async () => {
    const app = await startApp(await startNats());
    expect(await app.admin.listDeadLetters()).toEqual([]);
  });
});
