import { Controller } from '@nestjs/common';
import { source as axe } from 'axe-core';
import { JetStreamCron, NonRetryableError } from 'nest-jetstream';
import { JetStreamSqlModule, pgDatabase } from 'nest-jetstream/sql';
import type { Page } from 'playwright-core';
import { deadLetters, handler } from '../../support/app';
import { startNats } from '../../support/nats-server';
import { describeOnPostgres, startDatabase } from '../../support/postgres';
import { startTcpProxy } from '../../support/proxy';
import { itWith } from '../../support/server-features';
import { range, until } from '../../support/wait';
import { describeInBrowser, panel, press, row, sees, startShop } from './browser';
import { MARKUP, startWithMarkup } from './markup';

const PHONE = { viewport: { width: 360, height: 700 } };
const overflowOf = (page: Page) => page.evaluate<number>('document.documentElement.scrollWidth - innerWidth');
const broken = () => Promise.reject(new NonRetryableError('Broken'));

describeInBrowser("the dashboard's views", () => {
  it("fit into a phone's width, and have no button for a change if it is read-only", async () => {
    const shop = await startWithMarkup({ readOnly: true });
    const page = await shop.open('', PHONE);

    const faults = await shop.inEachView(page, async () => {
      const overflow = await overflowOf(page);
      const buttons = await page.locator('main button').allTextContents();
      return (overflow > 0 || buttons.length > 0) && { overflow, buttons };
    });

    expect(faults).toEqual({});
    await sees(page, 'Read-only');
  });

  it("pass axe's accessibility checks in both themes", async () => {
    const shop = await startWithMarkup();
    const page = await shop.open();

    const faults = await shop.inEachView(page, async () => {
      await page.evaluate(axe);
      const found: string[] = [];
      for (const colorScheme of ['light', 'dark'] as const) {
        await page.emulateMedia({ colorScheme });
        const { violations } = await page.evaluate<any>(`axe.run({ resultTypes: ['violations'] })`);
        found.push(...violations.map(({ id, nodes }: any) => `${colorScheme} ${id}: ${nodes[0].html}`));
      }
      return found.join('\n');
    });

    expect(faults).toEqual({});
  });

  it("point out an open circuit breaker, and show a group's backlog", async () => {
    const down = () => Promise.reject(new Error('The provider is down'));
    const group = { key: 'tenant', rateLimit: { max: 1, per: '1h' } } as const;
    const controllers = [
      handler('jobs.pay', { circuitBreaker: { failures: 1, probeAfter: '1h' } }, down),
      handler('jobs.mail.{tenant}', { durable: 'mail', group }, () => {}),
    ];
    const shop = await startShop(await startNats(), { controllers });
    await shop.publisher.publish('jobs.pay', {});
    await shop.publisher.publishMany(range(5).map((data) => ({ subject: 'jobs.mail.acme', data })));
    const page = await shop.open();

    await sees(panel(page, 'Needs attention'), 'The circuit breaker is open in 1 worker: The provider is down');
    await page.getByTitle('mail', { exact: true }).click();
    await row(panel(page, 'Waiting groups'), /acme\d/).waitFor();
    await sees(panel(page, 'Options'), 'tenant');
  });

  itWith('timers')('show cron schedules and waiting timers', async () => {
    @Controller()
    class Books {
      @JetStreamCron('0 3 * * *', { name: 'close-books', timeZone: 'Europe/Oslo' })
      close() {}
    }
    const streams = [{ name: 'JOBS', subjects: ['jobs.>'], allow_msg_schedules: true }];
    const shop = await startShop(await startNats(), { streams, controllers: [Books, handler('jobs.*', {}, () => {})] });
    await shop.publisher.publish(`jobs.${MARKUP}`, {}, { timer: 'reminder', delay: '5h' });
    const page = await shop.open('/schedules', PHONE);

    await row(panel(page, 'Cron schedules'), /close-books.*0 3 \* \* \*Europe\/Oslo/).waitFor();
    await row(page, MARKUP)
      .filter({ hasText: /reminder.*in [45] h/ })
      .waitFor();
    expect(await overflowOf(page)).toBe(0);
  });

  describeOnPostgres('with a database', () => {
    it('show a failing outbox row and a source', async () => {
      const db = await startDatabase();
      const shop = await startShop(await startNats(), {
        imports: [JetStreamSqlModule.forRoot({ database: pgDatabase(db.pool()), schema: db.schema })],
        streams: [
          { name: 'JOBS', subjects: ['jobs.>'] },
          { name: 'ARCHIVE', sources: [{ name: 'JOBS' }] },
        ],
      });
      await db.query(
        `insert into njs_outbox (service, message_id, subject, headers, data, created_at, attempts, error, retry_at)
         values ('shop', 'a', 'out.1', '[]', '', now(), 3, $1, now() + interval '1 day')`,
        [JSON.stringify(MARKUP).slice(1, -1)],
      );
      const page = await shop.open('', PHONE);

      await page.getByRole('link', { name: 'Show Failing of Outbox' }).click();

      await row(panel(page, 'Failing outbox rows'), MARKUP).waitFor();
      await row(panel(page, 'Sources and mirrors'), 'ARCHIVE copies JOBS').waitFor();
      expect(await overflowOf(page)).toBe(0);
    });
  });

  it('offer no change by a key that is redacted, and free it through its dead letter', async () => {
    let runs = 0;
    const options = { durable: 'track', ordered: { key: 'id', partitions: 1 } };
    const controllers = [handler('jobs.{id}', options, () => (runs++ === 0 ? broken() : undefined))];
    const shop = await startShop(await startNats(), { controllers }, { redact: () => ({}) });
    await shop.publisher.publish('jobs.secret', { card: 'secret' });
    await deadLetters(shop, 1);
    const page = await shop.open('/handlers/track');

    await page.getByRole('link', { name: 'Free it from its dead letters' }).click();
    await panel(page, 'Messages').getByRole('link', { name: '[hidden]' }).click();
    await sees(page, 'This dashboard hides the payload');
    expect(await page.locator('main').textContent()).not.toContain('secret');
    await press(page, 'Redrive…');
    await press(page, 'Redrive 1 dead letter');

    await until(() => runs === 2);
    await sees(page, 'This dead letter is gone');
  });

  it("show a discard's progress, and stop it", async () => {
    const nats = await startNats();
    const proxy = await startTcpProxy(nats.server);
    const shop = await startShop({ url: `127.0.0.1:${proxy.port}` }, { controllers: [handler('jobs.*', {}, broken)] });
    await shop.publisher.publishMany(range(5000).map((data) => ({ subject: 'jobs.a', data })));
    await until(async () => (await shop.admin.status()).deadLetters === 5000, 60_000);
    const page = await shop.open('/dead-letters');
    await press(page, 'Discard all…');
    await sees(page, 'Discard 5,000 dead letters');
    // Over this link, the whole discard would take more than a minute.
    proxy.setDelay({ down: 500 });

    await press(page, 'Discard 5,000 dead letters');
    await sees(page, /[1-9]\d* of 5,000/);
    await press(page, 'Stop');
    await sees(page, /It stops after the current batch. Discarded at least [\d,]+ dead letters? of 5,000/);

    const logged = await until(() => /discard .* after (\d+) dead letter/.exec(shop.logs.join('\n')));
    proxy.setDelay();
    expect((await shop.admin.status()).deadLetters).toBe(5000 - Number(logged[1]));
    expect(Number(logged[1])).toBeLessThan(5000);
  });
});
