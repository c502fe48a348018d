import { createHash } from 'node:crypto';
import { once } from 'node:events';
import {
  type CanActivate,
  type ExecutionContext,
  type INestApplication,
  Inject,
  Injectable,
  Module,
  Scope,
  UnauthorizedException,
  ValidationPipe,
  VersioningType,
} from '@nestjs/common';
import { NestFactory, REQUEST } from '@nestjs/core';
import { Test } from '@nestjs/testing';
import { JetStreamModule, NonRetryableError } from 'nest-jetstream';
import { JetStreamDashboardModule } from 'nest-jetstream/dashboard';
import { JetStreamTestHarness } from 'nest-jetstream/testing';
import { of } from 'rxjs';
import { appModule, handler } from '../support/app';
import { onCleanup } from '../support/cleanup';
import { startNats } from '../support/nats-server';
import { CHANGES, clientOf, READS, refusal, send } from './client';
import { allowAll, PLATFORMS, startShop } from './shop';

@Module({ providers: [{ provide: 'role', useValue: 'operator' }], exports: ['role'] })
class RolesModule {}

@Injectable({ scope: Scope.REQUEST })
class RoleGuard implements CanActivate {
  constructor(
    @Inject('role') private readonly role: string,
    @Inject(REQUEST) private readonly request: any,
  ) {}

  canActivate() {
    this.request.user = { id: 'ada\n\u202e', password: 'hunter2' };
    return Promise.resolve(this.request.headers.role === this.role);
  }
}

const needs = (header: string): CanActivate => ({
  canActivate(context: ExecutionContext) {
    if (!context.switchToHttp().getRequest().headers[header]) throw new UnauthorizedException();
    return true;
  },
});

describe.each(PLATFORMS)('the dashboard on %s', (platform) => {
  it('is served under a global prefix and versioning, with or without a trailing slash', async () => {
    const { base, get } = await startShop({
      platform,
      dashboard: { path: '/admin/queues/' },
      at: '/api/admin/queues',
      setUp: (app) => app.setGlobalPrefix('api').enableVersioning({ type: VersioningType.URI, defaultVersion: '1' }),
    });
    for (const url of [base, `${base}/`, `${base}?from=chat`]) {
      expect(await send('GET', url)).toMatchObject({ status: 200, text: expect.stringMatching(/<html/) });
    }
    expect((await send('GET', `${base}/other`)).status).toBe(404);
    expect((await get('session')).json).toEqual({ services: ['shop'], readOnly: true });
    for (const route of ['constructor', 'discard']) expect(await get(route)).toMatchObject(refusal(404, 'not-found'));
  });

  it('runs the global guards and its own on every route, and logs who made a change', async () => {
    const { base, logs, fail, left } = await startShop({
      platform,
      dashboard: { guards: [needs('own'), RoleGuard], imports: [RolesModule], readOnly: false },
      setUp: (app) => app.useGlobalGuards(needs('global')),
    });
    const id = await fail('run.a');
    const all = { global: '1', own: '1', role: 'operator' };
    for (const [missing, status] of Object.entries({ global: 401, own: 401, role: 403 })) {
      const headers = { ...all, [missing]: '' };
      const { get, post } = clientOf(base, headers);
      const answers = await Promise.all([
        ...[base, `${base}/`].map((url) => send('GET', url, headers)),
        ...READS.map((route) => get(route)),
        ...CHANGES.map((route) => post(route)),
      ]);
      expect(new Set(answers.map((answer) => answer.status))).toEqual(new Set([status]));
    }
    expect(await left()).toEqual([id]);

    expect((await clientOf(base, all).post('discard', { id })).json).toEqual({ count: 1, isDone: true });
    expect(logs).toContain(`discard {"service":"shop","id":"${id}"} by the user "ada\\n\\u202e" is done: {"count":1}`);
    expect(logs.join()).not.toContain('hunter2');
  });

  it("is not changed by the application's interceptors, pipes, filters and headers", async () => {
    const { base, get, post, fail } = await startShop({
      platform,
      dashboard: { readOnly: false },
      nest: { bodyParser: false },
      setUp(app) {
        app.useGlobalInterceptors({ intercept: () => of({ from: 'a cache' }) });
        app.useGlobalPipes(
          new ValidationPipe({ whitelist: true, forbidNonWhitelisted: true, validateCustomDecorators: true }),
        );
        app.useGlobalFilters({ catch: (_, host) => host.switchToHttp().getResponse().status(418).send('filtered') });
        app.useGlobalGuards({
          canActivate(context) {
            const response = context.switchToHttp().getResponse();
            response.header('Content-Security-Policy', "script-src 'self'").header('Cache-Control', 'max-age=60');
            return Boolean(response.header('Set-Cookie', 'session=renewed'));
          },
        });
      },
    });
    await fail('run.a');
    const answers = [await send('GET', base), await get('status'), await get('letter'), await post('discard')] as const;
    const [page, status, wrong, discard] = answers;

    expect(status.json.status.deadLetters).toBe(1);
    expect(wrong).toMatchObject(refusal(400, 'invalid', /`id` is missing/));
    expect(discard).toMatchObject({ json: { count: 1, isDone: true }, headers: { 'x-accel-buffering': 'no' } });
    for (const { headers } of answers) {
      expect(headers).toMatchObject({
        'content-security-policy': expect.stringMatching(/^default-src 'none';.* frame-ancestors 'none'/),
        'cache-control': 'no-store, no-transform',
        'x-content-type-options': 'nosniff',
        'x-frame-options': 'DENY',
        'referrer-policy': 'no-referrer',
        'set-cookie': ['session=renewed'],
      });
    }
    for (const tag of ['script', 'style']) {
      const [, inline] = new RegExp(`<${tag}[^>]*>(.*?)</${tag}>`, 's').exec(page.text)!;
      const hash = createHash('sha256').update(inline!).digest('base64');
      expect(page.headers['content-security-policy']).toContain(`${tag}-src 'sha256-${hash}';`);
    }
  });

  it('refuses requests from other sites, even if CORS allows them', async () => {
    const { base, origin, urlOf, get, post, fail, left } = await startShop({
      platform,
      dashboard: { readOnly: false },
      nest: { cors: { origin: true, credentials: true } },
    });
    const id = await fail('run.a');
    const foreign: Record<string, string>[] = [
      { 'sec-fetch-site': 'cross-site' },
      { 'sec-fetch-site': 'same-site', origin },
      { origin: 'http://other.example' },
      { origin: 'http://127.0.0.1:1' },
      { origin: 'null' },
      { origin: 'http://other.example', 'x-forwarded-host': 'other.example' },
    ];
    for (const headers of foreign) {
      for (const answer of [await get('letter', { id }, headers), await post('discard', {}, headers)]) {
        expect(answer).toMatchObject(refusal(403, 'cross-site'));
        expect(answer.headers).not.toHaveProperty('access-control-allow-origin');
      }
    }
    expect(await send('POST', urlOf('discard'))).toMatchObject(refusal(403, 'cross-site', /needs the header/));
    expect(await left()).toEqual([id]);

    expect((await send('GET', base, { 'sec-fetch-site': 'cross-site' })).status).toBe(200);
    const own: Record<string, string>[] = [
      { origin },
      { origin: 'https://a.example', 'sec-fetch-site': 'same-origin' },
    ];
    for (const headers of own) expect((await post('discard', { dryRun: true }, headers)).json.count).toBe(1);
  });

  it('takes the host from a proxy that the application trusts', async () => {
    const { post } = await startShop({ platform, dashboard: { readOnly: false }, trustProxy: true });
    const headers = { origin: 'http://ops.example:8080', 'x-forwarded-host': 'ops.example:8080' };
    expect((await post('discard', {}, headers)).json).toEqual({ count: 0, isDone: true });
  });
});

describe('JetStreamDashboardModule', () => {
  const anonymous = (() =>
    class {
      canActivate() {
        return false;
      }
    })();

  it.each([
    [undefined, /`guards` needs at least one guard/],
    [{ guards: [] }, /`guards` needs at least one guard/],
    [{ guards: [undefined], allowUnguarded: true }, /`guards\[0\]` must be a named class with the method canActivate/],
    [{ guards: [RolesModule] }, /`guards\[0\]` must be/],
    [{ guards: [() => RoleGuard] }, /`guards\[0\]` must be/],
    [{ guards: [anonymous] }, /`guards\[0\]` must be/],
    [{ guards: RoleGuard }, /`guards` must be an array/],
    [{ allowUnguarded: 'false' }, /`allowUnguarded` must be true or false/],
    [{ guards: [allowAll], readOnly: 'false' }, /`readOnly` must be true or false/],
    [{ guards: [allowAll], readonly: false }, /`readonly` is not an option/],
    [{ guards: [allowAll], path: '/' }, /`path` must be a path/],
    [{ guards: [allowAll], path: 'admin/*' }, /`path` must be a path/],
  ])('refuses the options %p', (options, message) => {
    expect(() => JetStreamDashboardModule.forRoot(options as never)).toThrow(message);
  });

  it('starts without guards if that is allowed, and warns', async () => {
    const { get, logs } = await startShop({ dashboard: { guards: [], allowUnguarded: true } });
    expect((await get('session')).status).toBe(200);
    expect(logs).toContainEqual(expect.stringMatching(/has no guards of its own/));
  });

  it('takes `readOnly` from a factory', async () => {
    const useFactory = (role: string) => Promise.resolve({ readOnly: role !== 'operator' });
    const options = { guards: [allowAll], imports: [RolesModule], inject: ['role'], useFactory };
    const { get } = await startShop({ module: JetStreamDashboardModule.forRootAsync(options) });
    expect((await get('session')).json.readOnly).toBe(false);
  });

  it('says which options belong next to the factory, and which in its result', async () => {
    const register = (options: object) => JetStreamDashboardModule.forRootAsync(options);
    const guards = [allowAll];
    expect(() => register({ useFactory: () => ({ guards }) })).toThrow(/Set these next to the factory/);
    expect(() => register({ guards, redact: () => ({}), useFactory: () => ({}) })).toThrow(/`redact` must be returned/);
    const module = register({ guards, useFactory: () => ({ path: 'queues' }) });
    await expect(startShop({ module })).rejects.toThrow(/`path` must be set next to the factory/);
  });

  it('refuses to start without JetStreamModule', async () => {
    const module = JetStreamDashboardModule.forRoot({ guards: [allowAll] });
    const starting = NestFactory.create(module, { logger: false, abortOnError: false });
    await expect(starting).rejects.toThrow(/needs JetStreamModule/);
  });

  it('works in the test harness, with an overridden guard', async () => {
    const imports = [
      JetStreamDashboardModule.forRoot({ guards: [RoleGuard], imports: [RolesModule], readOnly: false }),
    ];
    const controllers = [handler('jobs.*', { durable: 'run' }, () => Promise.reject(new NonRetryableError('no')))];
    const { AppModule, nestOptions } = appModule(await startNats(), { imports, controllers });
    const builder = Test.createTestingModule({ imports: [AppModule] })
      .overrideGuard(RoleGuard)
      .useValue(allowAll)
      .setLogger(nestOptions.logger);
    const harness = await JetStreamTestHarness.create(builder, { http: true });
    onCleanup(() => harness.close());
    await harness.publish('jobs.a', 1);
    const server = (harness.app as INestApplication).getHttpServer().listen(0, '127.0.0.1');
    await once(server, 'listening');
    const { get, post } = clientOf(`http://127.0.0.1:${server.address().port}/jetstream`);

    expect((await get('groups')).json.groups).toMatchObject([{ consumer: 'run', count: 1 }]);
    const { until } = (await post('discard', { dryRun: true })).json;
    expect((await post('discard', { until })).json).toEqual({ count: 1, isDone: true });
  });

  it('shows a named connection next to the default one', async () => {
    const nats = await startNats();
    const imports = [
      JetStreamDashboardModule.forRoot({ guards: [allowAll], path: 'eu', connection: 'eu' }),
      JetStreamModule.forRoot({ name: 'eu', service: 'shop-eu', connection: { servers: nats.url } }),
    ];
    const { origin, get } = await startShop({ nats, imports });
    expect((await get('session')).json.services).toEqual(['shop']);
    expect((await clientOf(`${origin}/eu`).get('session')).json.services).toEqual(['shop-eu']);
    await expect(startShop({ nats, dashboard: { connection: 'us' } })).rejects.toThrow(/`connection` is us, but no/);
  });
});
