import { Controller, Inject, Injectable, Scope, UseInterceptors } from '@nestjs/common';
import { CONTEXT, Payload, type RequestContext } from '@nestjs/microservices';
import { type JetStreamContext, JetStreamHandler } from 'nest-jetstream';
import { catchError, of } from 'rxjs';
import { allSettled, publishAll, startApp } from '../support/app';
import { startNats } from '../support/nats-server';
import { until } from '../support/wait';
import { decline, DECLINED, DECLINED_TWICE, decorated, deliverOne } from './one-message';

describe('request scope', () => {
  it('creates providers for each message, which know that message', async () => {
    const nats = await startNats();
    const seen: unknown[] = [];
    let running = 0;
    @Injectable({ scope: Scope.REQUEST })
    class Unit {
      constructor(@Inject(CONTEXT) readonly request: RequestContext<string, JetStreamContext>) {}
    }
    @Controller()
    class JobsController {
      constructor(private readonly unit: Unit) {}

      @JetStreamHandler('jobs.run')
      async run(@Payload() payload: string) {
        running++;
        await until(() => running === 2);
        seen.push([payload, this.unit.request.getData(), this.unit.request.getContext().sequence]);
      }
    }
    await startApp(nats, { controllers: [JobsController], providers: [Unit] });

    await publishAll(nats, 'jobs.run', ['a', 'b']);
    await allSettled(nats);

    expect(seen.sort()).toEqual([
      ['a', 'a', 1],
      ['b', 'b', 2],
    ]);
  });

  it.each([
    ['alone', []],
    [
      'behind an interceptor that swallows it',
      [UseInterceptors({ intercept: (_, next) => next.handle().pipe(catchError(() => of('fine'))) })],
    ],
  ])("keeps the method's error, %s", async (_, above) => {
    const scoped = decorated({ above }, decline);
    Controller({ scope: Scope.REQUEST })(scoped.controllers[0]!);

    expect(await deliverOne(scoped)).toMatchObject(DECLINED_TWICE);
  });

  it('retries with the real error when a provider cannot be made', async () => {
    @Controller()
    class JobsController {
      constructor(@Inject('tenant') readonly tenant: unknown) {}

      @JetStreamHandler('jobs.run')
      run() {}
    }
    const providers = [{ provide: 'tenant', scope: Scope.REQUEST, useFactory: decline }];

    const { letters } = await deliverOne({ controllers: [JobsController], providers });

    expect(letters).toMatchObject([{ reason: 'exhausted', attempts: 2, error: DECLINED }]);
  });
});
