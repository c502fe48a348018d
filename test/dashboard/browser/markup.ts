import { NonRetryableError } from 'nest-jetstream';
import type { Page } from 'playwright-core';
import { deadLetters, handler } from '../../support/app';
import { startNats } from '../../support/nats-server';
import { until } from '../../support/wait';
import { sees, startShop } from './browser';

/** It has no space, dot or wildcard, so it can be a subject's token. */
export const MARKUP = `<img/src=x/onerror=alert(1)/><script>alert(2)</script><b/id="planted">${'W'.repeat(80)}`;

/** A shop with that markup in a subject, a key, a header, a payload and errors, and what each view shows of it. */
export async function startWithMarkup(dashboard = {}) {
  const fail = (error: Error) => () => Promise.reject(error);
  const controllers = [
    handler(
      'jobs.{id}',
      { durable: 'track', ordered: { key: 'id', partitions: 2 } },
      fail(new NonRetryableError(MARKUP)),
    ),
    handler('jobs.*', { durable: 'charge', retry: { backoff: ['1h'] } }, fail(new Error(MARKUP))),
  ];
  const shop = await startShop(await startNats(), { controllers }, dashboard);
  await shop.publisher.publish(`jobs.${MARKUP}`, { note: MARKUP }, { headers: { 'X-Note': MARKUP } });
  const [letter] = await deadLetters(shop, 1);
  await until(async () => (await shop.admin.listRetries()).retries.length > 0);
  const views = {
    '/services/shop': 'Parked keys',
    '/services/shop/handlers/track': MARKUP,
    '/services/shop/handlers/charge': MARKUP,
    '/services/shop/retries': MARKUP,
    '/services/shop/dead-letters': `jobs.${MARKUP}`,
    [`/services/shop/dead-letters/${letter!.id}`]: 'X-Note',
    '/services/shop/schedules': 'This service has no cron handler',
    '/services/shop/outbox': 'There are no figures from a database',
    '/trace?subject=jobs.*': 'Retrying',
  };
  async function inEachView(page: Page, look: () => Promise<unknown>) {
    const seen: Record<string, unknown> = {};
    for (const [view, text] of Object.entries(views)) {
      // A new document for each view shows that its address is enough.
      await page.goto('about:blank');
      await page.goto(`${shop.url}#${view}`);
      await sees(page, text);
      await until(async () => (await page.locator('.loading').count()) === 0);
      const found = await look();
      if (found) seen[view] = found;
    }
    return seen;
  }
  return { ...shop, letter: letter!, inEachView };
}
