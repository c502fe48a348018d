// The set-up of docs/recipes/http-guard.md.
import { type CanActivate, Controller, type ExecutionContext, Injectable, Post, type Type } from '@nestjs/common';
import { APP_GUARD } from '@nestjs/core';
import { JetStreamHandler, JetStreamPublisher } from 'nest-jetstream';
import request from 'supertest';
import { startHybrid } from './start';

abstract class Sessions {
  abstract isValid(authorization: string | undefined): Promise<boolean>;
}

@Injectable()
class UncheckedGuard implements CanActivate {
  constructor(private readonly sessions: Sessions) {}

  async canActivate(context: ExecutionContext) {
    const { headers } = context.switchToHttp().getRequest<{ headers: { authorization?: string } }>();
    return this.sessions.isValid(headers.authorization);
  }
}

@Injectable()
class SessionGuard extends UncheckedGuard {
  override async canActivate(context: ExecutionContext) {
    if (context.getType() !== 'http') return true;
    return super.canActivate(context);
  }
}

@Controller('orders')
class OrdersController {
  constructor(private readonly publisher: JetStreamPublisher) {}

  @Post()
  async place() {
    await this.publisher.publish('orders.placed');
  }

  @JetStreamHandler('orders.placed')
  charge() {}
}

describe.each(['APP_GUARD', 'useGlobalGuards'])('an HTTP guard that is registered with %s', (how) => {
  async function placeOrder(Guard: Type<CanActivate>, inheritAppConfig: boolean) {
    const isValid = async (authorization?: string) => authorization === 'Bearer good';
    const guards = how === 'APP_GUARD' ? [{ provide: APP_GUARD, useClass: Guard }] : [];
    const harness = await startHybrid(
      { controllers: [OrdersController], providers: [...guards, { provide: Sessions, useValue: { isValid } }] },
      {
        http: true,
        inheritAppConfig,
        configure: (app) => how === 'useGlobalGuards' && app.useGlobalGuards(new Guard(app.get(Sessions))),
      },
    );
    await request(harness.app.getHttpServer()).post('/orders').expect(403);
    await request(harness.app.getHttpServer()).post('/orders').set('Authorization', 'Bearer good').expect(201);
    return (await harness.advance('1h')).at(-1)?.status;
  }

  it('guards the route, and lets the message through', async () => {
    expect(await placeOrder(SessionGuard, true)).toBe('acked');
  });

  it('dead-letters the message if it does not check the type of the context', async () => {
    expect(await placeOrder(UncheckedGuard, true)).toBe('dead-lettered');
  });

  it('needs no check without inheritAppConfig', async () => {
    expect(await placeOrder(UncheckedGuard, false)).toBe('acked');
  });
});
