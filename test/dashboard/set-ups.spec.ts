import { type CanActivate, type ExecutionContext, Injectable, Scope, UnauthorizedException } from '@nestjs/common';
import { APP_FILTER, APP_GUARD, RouterModule } from '@nestjs/core';
import { FastifyAdapter, type NestFastifyApplication } from '@nestjs/platform-fastify';
import { Test } from '@nestjs/testing';
import { JetStreamDashboardModule } from 'nest-jetstream/dashboard';
import { of } from 'rxjs';
import supertest from 'supertest';
import { appModule, type AppOptions, handler, publishAll, startApp } from '../support/app';
import { onCleanup } from '../support/cleanup';
import { startNats } from '../support/nats-server';
import { until } from '../support/wait';
import { clientOf, FROM_PAGE, send } from './client';
import { allowAll, type Platform, PLATFORMS, startShop } from './shop';

const PAGE = { status: 200, text: expect.stringMatching(/<html/) };
const responseOf = (context: ExecutionContext) => context.switchToHttp().getResponse();

@Injectable({ scope: Scope.REQUEST })
class Challenge implements CanActivate {
  canActivate(context: ExecutionContext) {
    if (context.switchToHttp().getRequest().headers.authorization) return of(true);
    responseOf(context).header('WWW-Authenticate', 'Basic realm="ops"');
    throw new UnauthorizedException();
  }
}

@Injectable({ scope: Scope.REQUEST })
class CatchAll {
  catch(error: UnauthorizedException, context: ExecutionContext) {
    responseOf(context).status(error.getStatus()).send('filtered');
  }
}

/** An application as an end-to-end test sets it up: it has no transport, and does not listen. */
async function initOnly(platform: Platform, options: AppOptions) {
  const { AppModule, nestOptions } = appModule(await startNats(), options);
  const module = await Test.createTestingModule({ imports: [AppModule] })
    .setLogger(nestOptions.logger)
    .compile();
  const app =
    platform === 'Fastify' ? module.createNestApplication(new FastifyAdapter()) : module.createNestApplication();
  onCleanup(() => app.close());
  return app.init();
}

describe.each(PLATFORMS)("the dashboard in a user's application on %s", (platform) => {
  it("leaves a request-scoped global guard's challenge to the global filter", async () => {
    const providers = [
      { provide: APP_GUARD, useClass: Challenge, scope: Scope.REQUEST },
      { provide: APP_FILTER, useClass: CatchAll, scope: Scope.REQUEST },
    ];
    const { base, urlOf } = await startShop({ platform, providers });
    for (const url of [base, urlOf('status')]) {
      const headers = { 'www-authenticate': 'Basic realm="ops"' };
      expect(await send('GET', url)).toMatchObject({ status: 401, text: 'filtered', headers });
      expect((await send('GET', url, { authorization: 'Basic YTpi' })).status).toBe(200);
    }
  });

  it.each([false, true])('does nothing after a guard has sent a redirect and returned %p', async (verdict) => {
    const canActivate = (context: ExecutionContext) => {
      if (context.switchToHttp().getRequest().headers.cookie) return true;
      responseOf(context).status(302).header('Location', '/login').send();
      return verdict;
    };
    const dashboard = { guards: [{ canActivate }], readOnly: false };
    const { base, get, post, logs } = await startShop({ platform, dashboard });
    const retry = { consumer: 'run', sequence: 1 };
    const answers = [await send('GET', base), await get('status'), await post('retry', retry), await post('discard')];
    for (const answer of answers) expect(answer).toMatchObject({ status: 302, headers: { location: '/login' } });

    await post('retry', { ...retry, sequence: 2 }, { cookie: 'session=1' });
    expect(logs.filter((line) => /^(retry|discard) /.test(line))).toEqual([expect.stringContaining('"sequence":2')]);
  });

  it('can be excluded from the global prefix', async () => {
    const { base, get } = await startShop({
      platform,
      setUp: (app) => app.setGlobalPrefix('v1', { exclude: ['jetstream{/*rest}'] }),
    });
    for (const url of [base, `${base}/`]) expect(await send('GET', url)).toMatchObject(PAGE);
    expect((await get('status')).status).toBe(200);
  });

  it('takes a path from RouterModule', async () => {
    const imports = [RouterModule.register([{ path: 'ops', module: JetStreamDashboardModule }])];
    const { base, get } = await startShop({ platform, imports, at: '/ops/jetstream' });
    for (const url of [base, `${base}/`]) expect(await send('GET', url)).toMatchObject(PAGE);
    expect((await get('status')).status).toBe(200);
  });

  it.each(['reference', 'deep-hash'] as const)('keeps two dashboards apart, with module ids by %s', async (ids) => {
    const { origin, get } = await startShop({
      platform,
      nest: { moduleIdGeneratorAlgorithm: ids },
      imports: [JetStreamDashboardModule.forRoot({ path: 'ops', guards: [Challenge], readOnly: false })],
    });
    const ops = clientOf(`${origin}/ops`);
    expect((await get('session')).json.readOnly).toBe(true);
    expect((await ops.get('session')).status).toBe(401);
    expect((await ops.get('session', {}, { authorization: 'Basic YTpi' })).json.readOnly).toBe(false);
  });

  it('answers a test client, with no transport and no listen()', async () => {
    const imports = [JetStreamDashboardModule.forRoot({ guards: [allowAll], readOnly: false })];
    const app = await initOnly(platform, { imports });
    const call = async (method: 'get' | 'post', url: string) =>
      platform === 'Fastify'
        ? (await (app as NestFastifyApplication).inject({ method, url, headers: FROM_PAGE })).body
        : (await supertest(app.getHttpServer())[method](url).set(FROM_PAGE).responseType('blob')).body.toString();

    expect(await call('get', '/jetstream')).toMatch(/<html/);
    expect(JSON.parse(await call('get', '/jetstream/api/status?service=shop')).status.consumers).toEqual([]);
    expect(await call('post', '/jetstream/api/discard?service=shop')).toContain('{"count":0,"isDone":true}');
  });
});

describe('the dashboard module', () => {
  it('does not disturb a worker that has no HTTP server', async () => {
    const [nats, handled] = [await startNats(), [] as unknown[]];
    await startApp(nats, {
      imports: [JetStreamDashboardModule.forRoot({ guards: [Challenge] })],
      controllers: [handler('jobs.*', { durable: 'run' }, (job) => handled.push(job))],
    });
    await publishAll(nats, 'jobs.a', [1]);
    await until(() => handled.length > 0);
  });

  it('serves two applications of one process, on different platforms', async () => {
    const module = JetStreamDashboardModule.forRoot({ guards: [allowAll] });
    const first = await startShop({ platform: 'Fastify', module });
    const second = await startShop({ platform: 'Express', module });
    expect(await send('GET', `${first.base}/`)).toMatchObject(PAGE);
    await first.close();
    expect((await second.get('status')).status).toBe(200);
  });
});
