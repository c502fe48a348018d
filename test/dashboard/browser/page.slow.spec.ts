import { once } from 'node:events';
import { createServer, request } from 'node:http';
import type { AddressInfo } from 'node:net';
import { NonRetryableError } from 'nest-jetstream';
import { deadLetters, handler, startApp } from '../../support/app';
import { onCleanup } from '../../support/cleanup';
import { cliFor } from '../../support/cli';
import { freePort, NatsServer, startNats } from '../../support/nats-server';
import { until } from '../../support/wait';
import { describeInBrowser, openTab, panel, row, sees, startShop } from './browser';

describeInBrowser("the dashboard's page", () => {
  it("follows the system's theme until one is chosen, and remembers that", async () => {
    const shop = await startShop(await startNats());
    const page = await shop.open('', { colorScheme: 'dark' });
    const background = () => page.evaluate('getComputedStyle(document.body).backgroundColor');
    const dark = await background();

    await page.getByRole('button', { name: 'Use the light theme' }).click();
    await page.reload();

    await page.getByRole('button', { name: 'Use the dark theme' }).waitFor();
    expect(await background()).not.toBe(dark);
  });

  it('points out a handler whose workers have all stopped, before any message waits', async () => {
    const nats = await startNats();
    const worker = await startApp(nats, { controllers: [handler('jobs.*', {}, () => {})] });
    const page = await (await startShop(nats)).open();
    await row(panel(page, 'Handlers'), 'OK').waitFor();

    await worker.app.close();

    await sees(panel(page, 'Needs attention'), 'No worker asks for messages');
  });

  it('draws the rate of deliveries while it is open', async () => {
    const shop = await startShop(await startNats(), { controllers: [handler('jobs.*', {}, () => {})] });
    const page = await shop.open();
    const tile = page.locator('.tile', { hasText: 'Deliveries a second' });
    await sees(page, 'Nothing needs attention');

    await shop.publisher.publishMany(Array(200).fill({ subject: 'jobs.a', data: {} }));

    await until(async () => /At most [1-9]/.test((await tile.textContent())!));
  });

  it('says that it is disconnected, and not that all is well, until NATS is back', async () => {
    const server = await new NatsServer(await freePort()).start();
    const shop = await startShop(server, { controllers: [handler('jobs.*', { durable: 'charge' }, () => {})] });
    const page = await shop.open();
    const allIsWell = page.getByText('Nothing needs attention');
    await allIsWell.waitFor();

    await server.stop();
    await sees(page.getByRole('alert'), /Disconnected.*What you see is from/);
    expect(await allIsWell.isVisible()).toBe(false);
    await server.start();
    await allIsWell.waitFor();

    await page.context().clearCookies();
    await sees(page.getByRole('alert'), 'Access was refused: Forbidden resource');
    await shop.app.close();
    await sees(page.getByRole('alert'), "The dashboard's server does not answer");
  });

  it('works behind a proxy that gives it another path and host, changes included', async () => {
    const controllers = [handler('jobs.*', {}, () => Promise.reject(new NonRetryableError('Broken')))];
    const shop = await startShop(await startNats(), { controllers });
    await shop.publisher.publish('jobs.a', {});
    await deadLetters(shop, 1);
    const proxy = createServer((incoming, outgoing) => {
      const [, rest] = /^\/ops\/queues(.*)/.exec(incoming.url!) ?? [];
      if (rest === undefined) return outgoing.writeHead(404).end();
      const options = { method: incoming.method, headers: { ...incoming.headers, host: 'shop.internal' } };
      request(shop.url + rest, options, (answer) => answer.pipe(outgoing.writeHead(answer.statusCode!, answer.headers)))
        .on('error', () => outgoing.destroy())
        .end();
    }).listen(0, '127.0.0.1');
    onCleanup(() => proxy.close().closeAllConnections());
    await once(proxy, 'listening');
    const page = await openTab(`http://127.0.0.1:${(proxy.address() as AddressInfo).port}/ops/queues/`);

    await page.getByRole('navigation').getByRole('link', { name: 'Dead letters' }).click();
    await page.getByRole('button', { name: 'Discard all…' }).click();
    await page.getByRole('button', { name: 'Discard 1 dead letter' }).click();

    await sees(page, 'Discarded 1 dead letter.');
    expect(await shop.admin.listDeadLetters()).toEqual([]);
  });

  it('shows every service at the address that `ui` prints', async () => {
    const nats = await startNats();
    const failing = handler('jobs.*', {}, () => Promise.reject(new NonRetryableError('Broken')));
    await startApp(nats, { controllers: [handler('jobs.*', {}, () => {})] });
    const billing = await startApp(nats, { service: 'billing', controllers: [failing] });
    await billing.publisher.publish('jobs.a', {});
    await deadLetters(billing, 1);
    const ui = cliFor(nats).start('ui --port 0');
    const page = await openTab(await until(() => /http:\S+/.exec(ui.stdout())?.[0]));

    await sees(page.getByRole('listitem').filter({ hasText: 'shop' }), 'OK');
    await page.getByRole('link', { name: 'billing' }).click();

    await row(panel(page, 'Handlers'), 'Dead letters').waitFor();
    expect(page.url()).not.toContain('token');
  });
});
