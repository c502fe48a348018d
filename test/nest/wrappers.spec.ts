import {
  applyDecorators,
  Catch,
  Controller,
  type ExecutionContext,
  Injectable,
  Scope,
  SetMetadata,
  UseFilters,
  UseGuards,
  UseInterceptors,
} from '@nestjs/common';
import { APP_FILTER, NestFactory } from '@nestjs/core';
import { EventPattern, Payload } from '@nestjs/microservices';
import { JetStreamAdmin, JetStreamHandler, JetStreamServer, jetStreamTransport } from 'nest-jetstream';
import { catchError, of } from 'rxjs';
import { allSettled, appModule, type AppOptions, deadLetters, publishAll, startApp } from '../support/app';
import { onCleanup } from '../support/cleanup';
import { startNats } from '../support/nats-server';
import { decline, DECLINED, decorated, deliverOne, TWO_QUICK_ATTEMPTS } from './one-message';

type Method = (...args: any[]) => any;

function withMetadataOf(inner: Method, outer: Method): Method {
  for (const key of Reflect.getMetadataKeys(inner)) Reflect.defineMetadata(key, Reflect.getMetadata(key, inner), outer);
  return outer;
}

/** Like a transaction whose COMMIT fails after the method has returned. */
const failAfter = (inner: Method): Method =>
  async function (this: unknown, ...args) {
    await inner.apply(this, args);
    decline();
  };
const failingCommit = (inner: Method) => withMetadataOf(inner, failAfter(inner));
const asDecorator =
  (wrap: (inner: Method) => Method): MethodDecorator =>
  (_target, _key, descriptor: PropertyDescriptor) =>
    void (descriptor.value = wrap(descriptor.value));
const commitFails = asDecorator(failingCommit);
const passOn = (inner: Method): Method =>
  function (this: unknown, ...args) {
    return inner.apply(this, args);
  };
const dropsMetadata = asDecorator(passOn);
const byHand = (decorator: MethodDecorator, { prototype }: { prototype: object }) =>
  decorator(prototype, 'run', Object.getOwnPropertyDescriptor(prototype, 'run')!);

@Catch()
class Swallow {
  catch() {
    return of('fine');
  }
}
const swallowingFilter = { providers: [{ provide: APP_FILTER, useClass: Swallow }] };
const FAILED = { letters: [{ reason: 'exhausted', attempts: 2, error: DECLINED }], errors: [] };

async function createApp(options: AppOptions) {
  const nats = await startNats();
  const { AppModule, nestOptions, logs } = appModule(nats, { defaults: TWO_QUICK_ATTEMPTS, ...options });
  const app = await NestFactory.createMicroservice(AppModule, { ...jetStreamTransport(), ...nestOptions });
  onCleanup(() => app.close());
  const deliver = async () => {
    await publishAll(nats, 'jobs.run', [1]);
    await allSettled(nats);
    return app.get(JetStreamAdmin).listDeadLetters();
  };
  return { app, logs, deliver };
}

describe('a wrapper that fails after the method has returned fails the message', () => {
  it.each([
    ['alone', []],
    ['behind an interceptor', [UseInterceptors({ intercept: (_, next) => next.handle() })]],
    [
      'behind an interceptor that swallows errors',
      [UseInterceptors({ intercept: (_, next) => next.handle().pipe(catchError(() => of('fine'))) })],
    ],
    ['behind a filter that swallows errors', [UseFilters(new Swallow())]],
  ])('as a decorator above, %s', async (_, below) => {
    expect(await deliverOne(decorated({ above: [commitFails], below }))).toMatchObject(FAILED);
  });

  it.each([
    ['a batch handler', JetStreamHandler('jobs.run', { batch: { size: 5, wait: 1 } })],
    ['an ordered handler', JetStreamHandler('jobs.{key}', { ordered: { key: 'key', partitions: 1 } })],
    ['an @EventPattern', EventPattern('jobs.run') as MethodDecorator],
  ])('on %s', async (_, decorator) => {
    @Controller()
    class Jobs {
      @commitFails
      @decorator
      run() {}
    }
    const nats = await startNats();
    const options = { controllers: [Jobs], eventPatterns: true, defaults: TWO_QUICK_ATTEMPTS, ...swallowingFilter };
    const app = await startApp(nats, options);

    await publishAll(nats, 'jobs.run', [1]);

    expect({ letters: await deadLetters(app, 1), errors: app.errors }).toMatchObject(FAILED);
  });

  describe.each([
    ['a singleton', Scope.DEFAULT],
    ['request scope', Scope.REQUEST],
  ])('in %s', (_, scope) => {
    function baseClass() {
      class Base {
        @JetStreamHandler('jobs.run')
        run(): unknown {
          return undefined;
        }
      }
      return Base;
    }

    it('on a method that is inherited', async () => {
      @Controller({ scope })
      class Jobs extends baseClass() {}
      Jobs.prototype.run = failingCommit(Jobs.prototype.run);

      expect(await deliverOne({ controllers: [Jobs], ...swallowingFilter })).toMatchObject(FAILED);
    });

    it('on the instance, from its constructor', async () => {
      @Controller({ scope })
      class Jobs extends baseClass() {
        constructor() {
          super();
          this.run = failAfter(this.run);
        }
      }

      expect(await deliverOne({ controllers: [Jobs], ...swallowingFilter })).toMatchObject(FAILED);
    });

    it('on the prototype, between the creation of the application and its start', async () => {
      @Controller({ scope })
      class Jobs extends baseClass() {}
      const { app, deliver } = await createApp({ controllers: [Jobs], ...swallowingFilter });
      Jobs.prototype.run = failingCommit(Jobs.prototype.run);
      await app.listen();

      expect(await deliver()).toMatchObject(FAILED.letters);
    });
  });

  it.each([
    ['keeps', failingCommit, JetStreamHandler('jobs.run')],
    ['drops', failAfter, JetStreamHandler('jobs.run')],
    ['drops, of an @EventPattern,', failAfter, EventPattern('jobs.run') as MethodDecorator],
  ])('from onModuleInit, in request scope, when it %s the metadata', async (_, wrap, decorator) => {
    @Controller({ scope: Scope.REQUEST })
    class Jobs {
      @decorator
      run() {}
    }
    @Injectable()
    class Explorer {
      onModuleInit() {
        Jobs.prototype.run = wrap(Jobs.prototype.run);
      }
    }
    const providers = [Explorer, ...swallowingFilter.providers];

    expect(await deliverOne({ controllers: [Jobs], providers, eventPatterns: true })).toMatchObject(FAILED);
  });
});

it("acks a message when a wrapper above deals with the method's error", async () => {
  const forgiving = asDecorator((inner) =>
    withMetadataOf(inner, async function (this: unknown, ...args) {
      await (async () => inner.apply(this, args))().catch(() => {});
    }),
  );

  expect(await deliverOne({ ...decorated({ above: [forgiving] }, decline), ...swallowingFilter })).toEqual({
    attempts: [1],
    letters: [],
    errors: [],
  });
});

it('shows a guard the name and the metadata of a wrapped method', async () => {
  const seen: unknown[] = [];
  const guard = {
    canActivate(context: ExecutionContext) {
      seen.push(context.getHandler().name, Reflect.getMetadata('role', context.getHandler()));
      return true;
    },
  };
  const named = asDecorator((inner) =>
    Object.defineProperty(withMetadataOf(inner, passOn(inner)), 'name', { value: inner.name }),
  );

  await deliverOne(decorated({ above: [named, SetMetadata('role', 'admin')], below: [UseGuards(guard)] }));

  expect(seen).toEqual(['handle', 'admin']);
});

it.each([
  ['a singleton', Scope.DEFAULT],
  ['request scope', Scope.REQUEST],
])("passes guards and interceptors the controller's own function as the handler, in %s", async (_, scope) => {
  const seen: unknown[] = [];
  const guard = { canActivate: (context: ExecutionContext) => seen.push(context.getHandler()) > 0 };
  @Controller({ scope })
  @UseGuards(guard)
  @UseInterceptors({ intercept: (context, next) => (seen.push(context.getHandler()), next.handle()) })
  class Jobs {
    @asDecorator((inner) => withMetadataOf(inner, passOn(inner)))
    @JetStreamHandler('jobs.run')
    run() {}
  }

  await deliverOne({ controllers: [Jobs] });

  expect(seen.map((each) => each === Jobs.prototype.run)).toEqual([true, true]);
});

describe('the decorator, called by hand', () => {
  function plainController() {
    const payloads: unknown[] = [];
    @Controller()
    class Jobs {
      run(@Payload() payload: unknown) {
        payloads.push(payload);
        decline();
      }
    }
    return { Jobs, payloads };
  }

  it('works before the application is created', async () => {
    const { Jobs, payloads } = plainController();
    byHand(JetStreamHandler('jobs.run'), Jobs);

    expect(await deliverOne({ controllers: [Jobs], ...swallowingFilter })).toMatchObject(FAILED);
    expect(payloads).toEqual([1, 1]);
  });

  it('works between its creation and its start', async () => {
    const { Jobs } = plainController();
    const { app, deliver } = await createApp({ controllers: [Jobs] });
    byHand(JetStreamHandler('jobs.run'), Jobs);
    await app.listen();

    expect(await deliver()).toMatchObject(FAILED.letters);
  });

  it('works in the constructor of a controller that a second application makes again', async () => {
    @Controller()
    class Jobs {
      constructor() {
        byHand(JetStreamHandler('jobs.run'), Jobs);
      }

      run() {
        decline();
      }
    }

    expect(await deliverOne({ controllers: [Jobs] })).toMatchObject(FAILED);
    expect(await deliverOne({ controllers: [Jobs] })).toMatchObject(FAILED);
  });

  it('is named when it comes too late', async () => {
    const { Jobs } = plainController();
    const late = { provide: 'late', useValue: { onModuleInit: () => byHand(JetStreamHandler('jobs.run'), Jobs) } };

    const { logs } = await startApp(await startNats(), { controllers: [Jobs], providers: [late] });

    expect(logs).toContainEqual(expect.stringMatching(/^Jobs\.run: .*'jobs\.run' does not run.*called after/));
  });
});

describe('start-up names a handler that Nest cannot see', () => {
  const warningsOf = async (options: AppOptions) =>
    (await startApp(await startNats(), options)).logs.filter((line) => line.includes('does not run'));
  const asGetter: MethodDecorator = (_target, _key, { value }) => ({ configurable: true, get: () => value! });

  it('whatever hid it, and names no other', async () => {
    class Base {
      @JetStreamHandler('jobs.overridden')
      overridden() {}

      @JetStreamHandler('jobs.old')
      redeclared() {}

      @JetStreamHandler('jobs.inherited')
      inherited() {}
    }
    @Controller()
    class Jobs extends Base {
      @JetStreamHandler('jobs.static')
      static ofClass() {}

      @dropsMetadata
      @JetStreamHandler('jobs.hidden')
      hidden() {}

      @applyDecorators(JetStreamHandler('jobs.lower'), dropsMetadata, JetStreamHandler('jobs.upper'))
      stacked() {}

      @asGetter
      @JetStreamHandler('jobs.bound')
      bound() {}

      override overridden() {}

      @JetStreamHandler('jobs.new')
      override redeclared() {}
    }
    @Injectable()
    class Mailer {
      @dropsMetadata
      @JetStreamHandler('jobs.mail')
      send() {}
    }

    expect(await warningsOf({ controllers: [Jobs], providers: [Mailer] })).toEqual([
      expect.stringMatching(/^Jobs\.hidden: .*dropped its metadata\. Move @JetStreamHandler above/),
      expect.stringMatching(/^Jobs\.stacked: .*'jobs\.lower'.*dropped its metadata/),
      expect.stringMatching(/^Jobs\.bound: .*getter/),
      expect.stringMatching(/^Jobs\.overridden: .*subclass/),
      expect.stringMatching(/^Jobs\.ofClass: .*static/),
      expect.stringMatching(/^Mailer\.send: .*provider/),
    ]);
  });

  it.each([
    ['a handler', JetStreamHandler('jobs.lost')],
    ['an @EventPattern', EventPattern('jobs.lost') as MethodDecorator],
  ])('when %s is hidden after the application was made, and leaves its messages alone', async (_, decorator) => {
    @Controller()
    class Jobs {
      @decorator
      lost() {}

      @JetStreamHandler('jobs.run')
      run() {}
    }
    const { app, logs } = await createApp({ controllers: [Jobs], eventPatterns: true });
    Jobs.prototype.lost = passOn(Jobs.prototype.lost);

    await app.listen();

    expect(logs.filter((line) => line.includes('Jobs.lost'))).toEqual([expect.stringContaining('does not run')]);
    expect((await app.get(JetStreamAdmin).status()).consumers).toMatchObject([
      { consumer: expect.stringContaining('jobs_run') },
    ]);
  });

  it('when it is decorated after connectMicroservice()', async () => {
    @Controller()
    class Jobs {
      run() {}
    }
    const { AppModule, nestOptions, logs } = appModule(await startNats(), { controllers: [Jobs] });
    const app = await NestFactory.create(AppModule, nestOptions);
    onCleanup(() => app.close());
    app.connectMicroservice({ strategy: app.get(JetStreamServer) });
    byHand(JetStreamHandler('jobs.run'), Jobs);

    await app.startAllMicroservices();
    await app.init();

    expect(logs).toContainEqual(expect.stringMatching(/^Jobs\.run: .*does not run.*called after/));
    expect((await app.get(JetStreamAdmin).status()).consumers).toEqual([]);
  });
});
