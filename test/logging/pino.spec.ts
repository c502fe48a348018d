import { inspect } from 'node:util';
import { type ExecutionContext } from '@nestjs/common';
import { type Delivery, type JetStreamContext, type JetStreamHandlerOptions } from 'nest-jetstream';
import { ClsModule, ClsServiceManager } from 'nestjs-cls';
import { Logger, LoggerModule, NativeLogger } from 'nestjs-pino';
import pino from 'pino';
import { type AppOptions, deadLetters, handler, startApp } from '../support/app';
import { startNats } from '../support/nats-server';
import { describeOnPostgres } from '../support/postgres';
import { until } from '../support/wait';
import { startBoth, startSqlApp, txHandler } from '../sql/support';

// nestjs-pino keeps its first logger for the whole process.
const records: any[] = [];
const stream = { write: (line: string) => void records.push(JSON.parse(line)) };
const mixin = () => ({ correlationId: ClsServiceManager.getClsService().getId() });
beforeEach(() => void (records.length = 0));

const retry = { attempts: 2, backoff: [1] };
const idGenerator = (context: ExecutionContext) =>
  context.switchToRpc().getContext<JetStreamContext>().id.toUpperCase();
const modules = (by: 'guard' | 'interceptor'): AppOptions['imports'] => [
  LoggerModule.forRoot({ pinoHttp: [{ mixin, level: 'warn' }, stream] }),
  ClsModule.forRoot({ global: true, [by]: { mount: true, generateId: true, idGenerator } }),
];

async function decline(): Promise<never> {
  await new Promise(setImmediate);
  const cause = Object.assign(new Error('status code 401'), { config: { headers: { Authorization: 's3cret' } } });
  throw Object.assign(new RangeError('card declined', { cause }), { code: 'CARD', request: { token: 's3cret' } });
}

describe.each(['guard', 'interceptor'] as const)('nestjs-pino, with the %s of nestjs-cls,', (by) => {
  it("gets each failure as fields, with its message's correlation id", async () => {
    const controllers = [handler('jobs.run', { retry, durable: 'run' }, decline)];
    const app = await startApp(await startNats(), { controllers, imports: modules(by) });
    app.app.useLogger(app.app.get(Logger));

    for (const id of ['a', 'b', 'c']) await app.publisher.publish('jobs.run', 1, { id });
    const letters = await deadLetters(app, 3);
    await until(() => records.length === 6);

    for (const { id: deadLetterId, headers } of letters) {
      const messageId = headers.get('Nats-Msg-Id');
      const stack = expect.stringMatching(/at decline.*Caused by: Error: status code 401/s);
      const err = { type: 'RangeError', message: 'card declined', code: 'CARD', stack };
      const common = { context: 'JetStream', correlationId: messageId.toUpperCase(), consumer: 'run', err };
      expect(records.filter((record) => record.messageId === messageId)).toMatchObject([
        { ...common, level: 40, attempt: 1, msg: expect.stringContaining('is retried in 1ms: card declined') },
        { ...common, level: 50, attempt: 2, deadLetterId },
      ]);
    }
    expect(JSON.stringify(records)).not.toContain('s3cret');
  });

  describeOnPostgres('and a transactional handler', () => {
    it('gets the correlation id when only the commit fails', async () => {
      const { nats, db } = await startBoth();
      const found: unknown[] = [];
      const interceptors: JetStreamHandlerOptions['interceptors'] = [
        { intercept: (_, next) => (found.push(mixin().correlationId), next()) },
      ];
      const controller = txHandler('jobs.run', { transactional: true, concurrency: 1, retry, interceptors }, ({ tx }) =>
        tx.query('select 1/0').catch(() => {}),
      );
      const app = await startSqlApp(nats, db, { controllers: [controller], imports: modules(by) });
      app.app.useLogger(app.app.get(Logger));

      await Promise.all(['a', 'b', 'c'].map((id) => app.publisher.publish('jobs.run', 1, { id })));
      await until(() => records.length === 6);

      expect(records.map(({ correlationId }) => correlationId)).toEqual(
        records.map(({ messageId }) => messageId.toUpperCase()),
      );
      expect(found).toEqual(records.map(() => undefined));
    });
  });
});

it("passes nestjs-pino's NativeLogger the fields in its message, as Nest's JSON logger gets them", async () => {
  const controllers = [handler('jobs.run', { retry: { attempts: 1 } }, decline)];
  const app = await startApp(await startNats(), { controllers, imports: modules('guard') });
  app.app.useLogger(app.app.get(NativeLogger));

  await app.publisher.publish('jobs.run', 1, { id: 'a' });

  expect(await until(() => records[0])).toMatchObject({ msg: { messageId: 'a', err: { message: 'card declined' } } });
});

describe("a logged delivery or context shows the message's fields, and nothing of the transport", () => {
  const OWN = { subject: 'jobs.run', stream: 'JOBS', consumer: 'run', sequence: 1, attempt: 1 };
  const ALL = { ...OWN, id: 'a', params: { kind: 'run' }, deliveryCount: 1, timestamp: expect.any(String) };

  async function handed(options: JetStreamHandlerOptions) {
    const seen: { delivery?: Delivery; ctx?: object } = {};
    const interceptors: JetStreamHandlerOptions['interceptors'] = [
      { intercept: (delivery, next) => ((seen.delivery = delivery), next()) },
    ];
    const controller = handler(
      'jobs.{kind}',
      { durable: 'run', interceptors, ...options },
      (_, ctx) => (seen.ctx = ctx),
    );
    const { publisher } = await startApp(await startNats(), { controllers: [controller] });
    await publisher.publish('jobs.run', 1, { id: 'a', headers: { Authorization: 's3cret' } });
    await until(() => seen.ctx);
    return seen as Required<typeof seen>;
  }

  it('in JSON, and to pino', async () => {
    const { delivery, ctx } = await handed({});
    const logger = pino({ base: null, timestamp: false }, stream);

    for (const each of [{ delivery, ctx }, delivery, ctx]) logger.info(each);

    expect(JSON.parse(JSON.stringify([delivery, ctx]))).toEqual([ALL, ALL]);
    expect(records).toEqual([
      { level: 30, delivery: ALL, ctx: ALL },
      { level: 30, ...OWN, id: 'a' },
      { level: 30, ...OWN, args: ['jobs.run'] },
    ]);
  });

  it.each<[string, JetStreamHandlerOptions]>([
    ['a plain handler', {}],
    ['an ordered handler', { ordered: { key: 'kind', partitions: 1 } }],
    ['a batch handler', { batch: { size: 1, wait: 1 } }],
  ])('to util.inspect, in %s', async (_, options) => {
    for (const each of Object.values(await handed(options))) {
      const text = inspect(each, { depth: Infinity, showHidden: true, getters: true });

      expect(text).toMatch(/subject: 'jobs.run'.*id: 'a'.*attempt: 1/s);
      expect(text).not.toMatch(/s3cret|127\.0\.0\.1|feed|ackSubject/);
    }
  });
});
