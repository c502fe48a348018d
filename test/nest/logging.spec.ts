import { AsyncLocalStorage } from 'node:async_hooks';
import { once } from 'node:events';
import {
  type ArgumentsHost,
  Catch,
  ConsoleLogger,
  type ExecutionContext,
  HttpException,
  Injectable,
  type LoggerService,
  UnauthorizedException,
  UseGuards,
  UseInterceptors,
} from '@nestjs/common';
import { APP_FILTER, APP_GUARD, BaseExceptionFilter } from '@nestjs/core';
import { RpcException } from '@nestjs/microservices';
import { type JetStreamHandlerOptions, NonRetryableError } from 'nest-jetstream';
import { allSettled, type AppOptions, deadLetters, handler, publishAll, startApp } from '../support/app';
import { onCleanup } from '../support/cleanup';
import { startNats } from '../support/nats-server';
import { gate, range, until } from '../support/wait';
import { startHybridApp } from './hybrid-app';
import { decline, decorated, TWO_QUICK_ATTEMPTS } from './one-message';

function failWithCause(): never {
  const cause = Object.assign(new Error('connection refused'), { code: 'ECONNREFUSED' });
  throw new RangeError('card declined', { cause });
}

const STACK =
  /RangeError: card declined.*at failWithCause.*Caused by: Error: connection refused \(code ECONNREFUSED\)/s;

/** Starts an application whose logger keeps every argument of its warnings and errors. */
async function start(options: AppOptions, logger?: LoggerService) {
  const nats = await startNats();
  const app = await startApp(nats, { defaults: TWO_QUICK_ATTEMPTS, ...options });
  const calls: any[][] = [];
  const keep = (...args: unknown[]) => void calls.push(args);
  app.app.useLogger(logger ?? { log() {}, warn: keep, error: keep });
  const send = (...payloads: unknown[]) => publishAll(nats, 'jobs.run', payloads);
  const lines = (part: string): string[] => calls.map(([line]) => String(line)).filter((line) => line.includes(part));
  return { ...app, nats, calls, send, lines };
}

/** What Nest's own logger writes. */
function consoleOutput() {
  const written: string[] = [];
  for (const stream of [process.stdout, process.stderr]) {
    const { write } = stream;
    stream.write = (text: string) => written.push(text) > 0;
    onCleanup(() => void (stream.write = write));
  }
  return written;
}

describe('a failure is logged with its stack, its causes and its ids', () => {
  const failing = (options: JetStreamHandlerOptions = {}) => ({
    controllers: [handler('jobs.{key}', { durable: 'run', ...options }, failWithCause)],
  });

  async function failOnce(options: AppOptions, logger?: LoggerService) {
    const app = await start(options, logger);
    await app.publisher.publish('jobs.run', 1, { id: 'order-7' });
    return { ...app, letter: (await deadLetters(app, 1))[0]! };
  }

  it("as strings for a logger of the application's own", async () => {
    const { calls, letter } = await failOnce(failing());
    await until(() => calls.length === 2);

    const [retry, dead] = calls;
    expect(retry).toEqual([expect.stringMatching(STACK), 'JetStream']);
    expect(retry![0]).toContain('TestController.handle failed on jobs.run (sequence 1, attempt 1, message id order-7)');
    expect(dead).toEqual([
      `jobs.run (sequence 1, attempt 2, message id order-7) is a dead letter of run with the id ${letter.id}, exhausted: card declined`,
      expect.stringMatching(STACK),
      'JetStream',
    ]);
  });

  it("as lines of text for Nest's logger", async () => {
    const written = consoleOutput();
    const { letter } = await failOnce(failing(), new ConsoleLogger({ colors: false }));
    await until(() => written.join('').includes(letter.id));

    expect(written.join('')).toMatch(
      /WARN \[JetStream\] TestController.handle failed on .*: card declined\nRangeError: card declined\n {4}at failWithCause/,
    );
  });

  it("as fields for Nest's JSON logger", async () => {
    const written = consoleOutput();
    const { letter } = await failOnce(failing(), new ConsoleLogger({ json: true }));
    await until(() => written.length === 2);

    const common = {
      handler: 'TestController.handle',
      consumer: 'run',
      subject: 'jobs.run',
      messageId: 'order-7',
      stream: 'JOBS',
      sequence: 1,
      err: { name: 'RangeError', message: 'card declined', stack: expect.stringMatching(STACK) },
    };
    expect(written.map((line) => JSON.parse(line))).toMatchObject([
      { level: 'warn', context: 'JetStream', message: { ...common, attempt: 1, delay: 1 } },
      { level: 'error', message: { ...common, attempt: 2, reason: 'exhausted', deadLetterId: letter.id } },
    ]);
  });

  it.each(['park', 'skip'] as const)(
    "with the dead letter's id when an ordered handler is set to %s",
    async (onExhausted) => {
      const { lines, letter } = await failOnce(failing({ ordered: { key: 'key', partitions: 1, onExhausted } }));

      expect(await until(() => lines('is a dead letter')[0])).toContain(`with the id ${letter.id}`);
    },
  );
});

describe('a line', () => {
  async function outputFor(thrown: unknown, options: AppOptions = {}) {
    const written = consoleOutput();
    const controllers = [handler('jobs.run', {}, () => Promise.reject(thrown))];
    const app = await start({ controllers, ...options }, new ConsoleLogger({ json: true }));
    await app.publisher.publish('jobs.run', 1, { id: 'i'.repeat(20_000) });
    await until(() => written.some((line) => line.includes('is a dead letter')));
    return written;
  }

  it('has a bounded length', async () => {
    const huge = (cause?: Error) => {
      const error = new Error('\u0001'.repeat(1e6), { cause });
      return Object.assign(error, { name: 'N'.repeat(1e5), stack: '\n    at f (file.js:1:1)'.repeat(1e5) });
    };

    const written = await outputFor(range(30).reduce((cause) => huge(cause), huge()));

    expect(written.map((line) => line.length < 14_000)).toEqual([true, true]);
  });

  const request = { config: { headers: { Authorization: 'Bearer s3cret' }, auth: { password: 's3cret' } } };
  const httpError = () => Object.assign(new Error('status code 401'), request, { toJSON: () => request });
  @Catch(HttpException)
  class ForOtherErrors {
    catch() {}
  }

  it.each<[string, unknown, AppOptions?]>([
    ["an HTTP client's error", httpError()],
    ['its cause', new Error('failed', { cause: httpError() })],
    ['a thrown response', { status: 401, ...request, data: { apiKey: 's3cret' } }],
    ["an RpcException's body", new RpcException({ code: 16, accessToken: 's3cret', error: httpError() })],
    ['a URL', new Error('cannot reach postgres://app:s3cret@db/shop')],
    ['an error that no filter takes', httpError(), { providers: [{ provide: APP_FILTER, useClass: ForOtherErrors }] }],
  ])('shows no credential of %s', async (...[, thrown, options]) => {
    const written = await outputFor(thrown, options);

    expect(written).toHaveLength(2);
    expect(written.join()).not.toContain('s3cret');
  });

  it("cannot be forged by an error's message", async () => {
    const written = consoleOutput();
    const fail = () => Promise.reject(new NonRetryableError('x\n[Nest] forged\n    at forged \u001b[31m'));
    const app = await start({ controllers: [handler('jobs.run', {}, fail)] }, new ConsoleLogger({ colors: false }));

    await app.send(1);
    await until(() => written.length === 2);

    expect(written.join('')).not.toMatch(/^\s*(\[Nest\]|at) forged|\p{Cc}\[31m/mu);
  });
});

describe('a line is logged in the async context in which its handler failed', () => {
  const storage = new AsyncLocalStorage<number>();
  afterAll(() => storage.disable());
  const payloadOf = (context: ExecutionContext) => context.switchToRpc().getData<number>();
  const byGuard = UseGuards({ canActivate: (context) => (storage.enterWith(payloadOf(context)), true) });
  const byInterceptor = UseInterceptors({
    intercept: (context, next) => storage.run(payloadOf(context), () => next.handle()),
  });
  const shared = new Error('one object for all');

  /** Each line's store, beside the sequence that it names. The payloads are the sequences. */
  async function storesOf(options: AppOptions, count: number) {
    const pairs: [number | undefined, number][] = [];
    const keep = (line: string) => void pairs.push([storage.getStore(), Number(/sequence (\d+)/.exec(line)?.[1])]);
    const app = await start(options, { log() {}, warn: keep, error: keep });
    await app.send(1, 2, 3, 4, 5);
    await until(() => pairs.length === count);
    return pairs;
  }

  it.each<[string, AppOptions]>([
    ['set by a guard', decorated({ below: [byGuard] }, async () => decline())],
    ['set by an interceptor', decorated({ below: [byInterceptor] }, async () => decline())],
    ['set by the method', decorated({}, async (n) => (storage.enterWith(n as number), decline()))],
    ['when a pipe fails', decorated({ below: [byInterceptor], pipes: [{ transform: decline }] })],
    ['when messages share one error object', decorated({ below: [byGuard] }, () => Promise.reject(shared))],
    [
      'in an ordered handler',
      {
        ...decorated({ below: [byInterceptor] }, decline),
        defaults: { ...TWO_QUICK_ATTEMPTS, ordered: { key: String } },
      },
    ],
    [
      'set by a delivery interceptor',
      {
        controllers: [
          handler(
            'jobs.run',
            { interceptors: [{ intercept: ({ sequence }, next) => storage.run(sequence, next) }] },
            decline,
          ),
        ],
      },
    ],
  ])('%s', async (_, { attempts: _attempts, ...options }: AppOptions & { attempts?: number[] }) => {
    const pairs = await storesOf(options, 10);

    expect(pairs.map(([store]) => store)).toEqual(pairs.map(([, sequence]) => sequence));
  });

  it.each([
    ['a guard', byGuard],
    ['an interceptor', byInterceptor],
  ])('and so is a timeout, with the context of %s', async (_, decorator) => {
    const { controllers } = decorated({ below: [decorator] }, (_, ctx) => once(ctx.signal, 'abort'));

    const pairs = await storesOf({ controllers, defaults: { timeout: 50 } }, 5);

    expect(pairs.map(([store]) => store)).toEqual(pairs.map(([, sequence]) => sequence));
  });
});

describe('a timeout that fires is logged while the handler still runs', () => {
  it.each<[string, JetStreamHandlerOptions, string]>([
    ['for a message', {}, '. Its signal'],
    ['once for a batch', { batch: { size: 2, wait: '1m' } }, ' and 1 more of its batch'],
  ])('%s', async (_, options, more) => {
    const { open, opened } = gate();
    const app = await start({ controllers: [handler('jobs.run', { timeout: 20, ...options }, () => opened)] });

    await app.send(...(options.batch ? [1, 2] : [1]));
    await until(() => app.calls.length > 0);
    open();
    await allSettled(app.nats);

    expect(app.lines('')).toEqual([
      expect.stringMatching(/handle ran past its timeout of 20ms on jobs.run \(sequence 1/),
    ]);
    expect(app.lines(more)).toHaveLength(1);
  });
});

describe('`logging`', () => {
  it('replaces the lines with hooks, which get the error itself and the fields of the message', async () => {
    const error = new Error('card declined');
    const told: unknown[][] = [];
    const tell = (...args: unknown[]) => void told.push(args);
    const app = await start({
      controllers: [handler('jobs.run', { durable: 'run' }, () => Promise.reject(error))],
      logging: { onRetry: tell, onDeadLetter: tell },
    });

    await app.publisher.publish('jobs.run', 1, { id: 'order-7' });
    await until(() => told.length === 2);

    const [letter] = await deadLetters(app, 1);
    const message = {
      handler: 'TestController.handle',
      consumer: 'run',
      subject: 'jobs.run',
      id: 'order-7',
      stream: 'JOBS',
      sequence: 1,
    };
    expect(told).toEqual([
      [error, { ...message, attempt: 1, delay: 1 }],
      [error, { ...message, attempt: 2, reason: 'exhausted', deadLetterId: letter!.id }],
    ]);
    expect(told[0]![0]).toBe(error);
    expect(app.calls).toEqual([]);
  });

  it('logs the line after all when a hook fails, and is not held up by one that hangs', async () => {
    const app = await start({
      controllers: [handler('jobs.run', {}, decline)],
      logging: { onRetry: () => Promise.reject(new Error('hook broke')), onDeadLetter: () => new Promise(() => {}) },
    });

    await app.send(1);
    await deadLetters(app, 1);
    await allSettled(app.nats);

    expect(app.lines('')).toEqual([expect.stringContaining('is retried in 1ms: card declined')]);
    expect(app.errors).toMatchObject([{ source: 'hook', message: 'hook broke' }]);
  });
});

describe('an outage is summarised', () => {
  const COUNT = 5000;
  const inLetters = (n: number) => String(n).replace(/\d/g, (digit) => 'ghijklmnop'[Number(digit)]!);
  const leftOutOf = (lines: string[]) =>
    lines.reduce((sum, line) => sum + Number(/^(\d+) more/.exec(line)?.[1] ?? 0), 0);

  it('in few lines that count every failure, and that hide no other failure', async () => {
    let runs = 0;
    const fail = (n: number) => {
      runs++;
      throw new Error(n < 0 ? 'the disk is full' : `order ${n} of "${inLetters(n)}" failed`);
    };
    const app = await start({ controllers: [handler('jobs.run', { retry: { backoff: ['1h'] } }, fail)] });

    await app.send(...range(COUNT), -1);
    await until(() => runs > COUNT, 60_000);
    await app.app.close();

    const own = app.lines('order').filter((line) => line.startsWith('TestController'));
    expect(app.calls.length).toBeLessThan(60);
    expect(own.length + leftOutOf(app.lines('left out'))).toBe(COUNT);
    expect(app.lines('the disk is full')).toEqual([expect.stringContaining(' at ')]);
  });

  it("also for the transport's reports, with ids of any form, while listeners get every one", async () => {
    const late = {
      async intercept({ sequence }: { sequence: number }, next: () => Promise<any>) {
        await next();
        throw new Error(`metrics for ${inLetters(sequence)} are down`);
      },
    };
    const controllers = [handler('jobs.run', { interceptors: [late] }, () => {})];
    const app = await start({ controllers, onError: undefined });
    let heard = 0;
    app.server.on('error', () => heard++);

    await app.send(...range(COUNT));
    await until(() => heard === COUNT, 60_000);
    await app.app.close();

    expect(app.calls.flat().join('\n').split('\n').length).toBeLessThan(500);
    expect(
      app.lines('are down').filter((line) => line.startsWith('hook')).length + leftOutOf(app.lines('left out')),
    ).toBe(COUNT);
  });
});

describe('in a hybrid application, one hint names', () => {
  async function hintsWith(options: AppOptions, inheritAppConfig = true) {
    const nats = await startNats();
    const app = await startHybridApp(nats, { defaults: TWO_QUICK_ATTEMPTS, ...options }, { inheritAppConfig });
    await publishAll(nats, 'jobs.run', [{}, {}, {}]);
    const letters = await deadLetters(app, 3);
    const others = app.logs.filter((line) => /Error/.test(line) && !/failed on|is a dead letter/.test(line));
    return { letters, others, hints: app.logs.filter((line) => line.includes('HTTP only')) };
  }
  const controllersOf = (...args: Parameters<typeof decorated>) => ({ controllers: decorated(...args).controllers });

  it.each([
    ['throws a TypeError', (request: any) => Boolean(request.headers.authorization)],
    ['returns false', (request: any) => Boolean(request.user)],
    ['throws UnauthorizedException', () => Promise.reject(new UnauthorizedException())],
  ])('a guard for HTTP that %s', async (_, allows) => {
    class HttpGuard {
      canActivate(context: ExecutionContext) {
        return allows(context.switchToHttp().getRequest());
      }
    }
    @Injectable()
    class JwtGuard extends HttpGuard {}

    const { hints } = await hintsWith({
      ...controllersOf({}),
      providers: [{ provide: APP_GUARD, useClass: JwtGuard }],
    });

    expect(hints).toEqual([expect.stringMatching(/^The guard JwtGuard .*context\.getType\(\)/)]);
  });

  @Catch()
  class ResponseFilter {
    catch(_: unknown, host: ArgumentsHost) {
      host.switchToHttp().getResponse().status(500).json({});
    }
  }
  @Catch()
  class AsyncFilter {
    async catch(_: unknown, host: ArgumentsHost) {
      await Promise.resolve();
      host.switchToHttp().getResponse().status(500);
    }
  }
  @Catch()
  class ReportingFilter extends BaseExceptionFilter {}

  describe.each([
    ['', []],
    [' behind an interceptor', [UseInterceptors({ intercept: (_, next) => next.handle() })]],
  ])('a filter for HTTP%s', (_, below) => {
    it.each([ResponseFilter, AsyncFilter, ReportingFilter])('%p', async (useClass) => {
      const providers = [{ provide: APP_FILTER, useClass }];

      const { hints, letters, others } = await hintsWith({ ...controllersOf({ below }, decline), providers });

      expect(hints).toEqual([expect.stringContaining(`The exception filter ${useClass.name} `)]);
      expect(letters).toMatchObject(range(3).map(() => ({ attempts: 2, error: { message: 'card declined' } })));
      expect(others).toEqual([]);
    });
  });

  it('nothing when a guard refuses on purpose, and those for HTTP are not inherited', async () => {
    @Injectable()
    class JwtGuard {
      canActivate(context: ExecutionContext) {
        return Boolean(context.switchToHttp().getRequest().user);
      }
    }
    const providers = [
      { provide: APP_GUARD, useClass: JwtGuard },
      { provide: APP_FILTER, useClass: ResponseFilter },
    ];
    const below = [UseGuards({ canActivate: () => false })];

    expect(await hintsWith({ ...controllersOf({ below }), providers }, false)).toMatchObject({ hints: [], others: [] });
  });
});
