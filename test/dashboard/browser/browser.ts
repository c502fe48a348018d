import type { AddressInfo } from 'node:net';
import type { CanActivate, ExecutionContext } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { JetStreamAdmin, JetStreamPublisher, JetStreamServer } from 'nest-jetstream';
import { JetStreamDashboardModule } from 'nest-jetstream/dashboard';
import type { Browser, BrowserContextOptions, Locator, Page } from 'playwright-core';
import { findChromium, launchChromium } from '../../../fixtures/chromium.cjs';
import { appModule, type AppOptions } from '../../support/app';
import { onCleanup } from '../../support/cleanup';

/** The test script refuses to run without a browser in CI. */
export const describeInBrowser = findChromium() ? describe : describe.skip;

// A browser on a busy machine can take many times as long as on an idle one.
jest.setTimeout(240_000);

let browser: Promise<Browser> | undefined;
afterAll(async () => (await browser)?.close(), 60_000);

/** Opens a tab. After the test, it must have run no script that failed, broken no policy, and asked no other host. */
export async function openTab(url: string, options: BrowserContextOptions = {}) {
  const context = await (await (browser ??= launchChromium())).newContext(options);
  const faults: string[] = [];
  onCleanup(async () => {
    await context.close();
    expect(faults).toEqual([]);
  });
  await context.addCookies([{ name: 'role', value: 'admin', url: new URL(url).origin }]);
  const page = await context.newPage();
  page.setDefaultTimeout(60_000);
  page.on('pageerror', (error) => faults.push(String(error)));
  page.on('dialog', (dialog) => faults.push(`A script opened a dialog: ${dialog.message()}`));
  page.on('console', (line) => /Content Security Policy/i.test(line.text()) && faults.push(line.text()));
  page.on('request', (request) => new URL(request.url()).origin === new URL(url).origin || faults.push(request.url()));
  await page.goto(url);
  return page;
}

const adminsOnly: CanActivate = {
  canActivate: (context: ExecutionContext) => /role=admin/.test(context.switchToHttp().getRequest().headers.cookie),
};

type DashboardOptions = Partial<Parameters<typeof JetStreamDashboardModule.forRoot>[0]>;

/** The service `shop` as a hybrid application with a dashboard that can make changes. */
export async function startShop(nats: { url: string }, options: AppOptions = {}, dashboard: DashboardOptions = {}) {
  const mounted = JetStreamDashboardModule.forRoot({ guards: [adminsOnly], readOnly: false, ...dashboard });
  const { AppModule, nestOptions, logs } = appModule(nats, {
    ...options,
    imports: [...(options.imports ?? []), mounted],
  });
  const app = await NestFactory.create(AppModule, { ...nestOptions, forceCloseConnections: true });
  onCleanup(() => app.close());
  app.connectMicroservice({ strategy: app.get(JetStreamServer) });
  await app.startAllMicroservices();
  await app.listen(0, '127.0.0.1');
  const { port } = app.getHttpServer().address() as AddressInfo;
  const url = `http://127.0.0.1:${port}/jetstream`;
  return {
    app,
    url,
    logs,
    publisher: app.get(JetStreamPublisher),
    admin: app.get(JetStreamAdmin),
    open: (view = '', browserOptions?: BrowserContextOptions) =>
      openTab(`${url}#/services/shop${view}`, browserOptions),
  };
}

export const panel = (page: Page, name: string) => page.getByRole('region', { name, exact: true });
export const row = (within: Page | Locator, text: string | RegExp) => within.locator('tbody tr', { hasText: text });
export const press = (within: Page | Locator, name: string) =>
  within.getByRole('button', { name, exact: true }).click();
export const sees = (within: Page | Locator, text: string | RegExp) =>
  within.getByText(text).filter({ visible: true }).first().waitFor();
