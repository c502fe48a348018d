import { NonRetryableError } from 'nest-jetstream';
import { deadLetters, handler } from '../../support/app';
import { startNats } from '../../support/nats-server';
import { itWith } from '../../support/server-features';
import { range, sorted, until } from '../../support/wait';
import { describeInBrowser, panel, press, row, sees, startShop } from './browser';

/** A handler that fails as each job says, until the test mends it. */
function breakable(subject: string, options: Parameters<typeof handler>[1]) {
  const state = { isMended: false, done: [] as number[] };
  const controller = handler(subject, options, ({ n, error, isFinal = true }) => {
    if (error && !state.isMended) throw isFinal ? new NonRetryableError(error) : new Error(error);
    state.done.push(n);
  });
  return Object.assign(state, { controller });
}

describeInBrowser('an operator with the dashboard', () => {
  it('finds a failing order with the keyboard alone, and runs its retry now', async () => {
    const charge = breakable('jobs.*.placed', { durable: 'charge', retry: { attempts: 2, backoff: ['1h'] } });
    const mail = handler('jobs.*.*', { durable: 'mail' }, () => {});
    const shop = await startShop(await startNats(), { controllers: [charge.controller, mail] });
    await shop.publisher.publish('jobs.41.placed', { n: 41 });
    await shop.publisher.publish('jobs.42.placed', { n: 42, error: 'The bank is closed', isFinal: false });
    const page = await shop.open();
    await sees(page, 'Handlers');

    await page.keyboard.type('/jobs.42.>\n');
    const message = panel(page, 'jobs.42.placed');
    await row(message, /Retrying.*The bank is closed.*1 attempt failed.*Next try in \d+ min/).waitFor();
    await row(message, 'Settled').waitFor();
    expect(await page.getByText('jobs.41.placed').count()).toBe(0);

    charge.isMended = true;
    const runNow = message.getByRole('button', { name: 'Run now' });
    await until(() => page.keyboard.press('Tab').then(() => runNow.and(page.locator(':focus')).count()));
    await page.keyboard.press('Enter');
    await sees(page, 'It counts as attempt 2 of 2. If it fails, the message becomes a dead letter.');
    await page.keyboard.press('Tab');
    await page.keyboard.press('Enter');
    await row(message, 'Settled').nth(1).waitFor();
    expect(charge.done).toEqual([41, 42]);
  });

  it('goes from the overview to a group of dead letters, and redrives only that group', async () => {
    const charge = breakable('jobs.*', { durable: 'charge' });
    const shop = await startShop(await startNats(), { controllers: [charge.controller] });
    const errorOf = (n: number) => (n < 12 ? `Order ${n} timed out after ${n * 7} ms` : `Card ${n} was declined`);
    await shop.publisher.publishMany(range(15).map((n) => ({ subject: `jobs.${n}`, data: { n, error: errorOf(n) } })));
    await deadLetters(shop, 15);
    charge.isMended = true;
    const page = await shop.open();

    await panel(page, 'Needs attention').locator('li', { hasText: '15 dead letters' }).getByRole('link').click();
    await press(row(panel(page, 'Groups'), /Order … timed out after … ms.*12/), 'Redrive…');
    await sees(page, 'They run again');
    expect(charge.done).toEqual([]);
    await press(page, 'Redrive 12 dead letters');
    await sees(page, 'Redrove 12 dead letters.');
    await press(page, 'Close');

    await until(() => charge.done.length === 12);
    expect(sorted(charge.done)).toEqual(range(12));
    await row(page, 'timed out').first().waitFor({ state: 'detached' });
    expect(await row(panel(page, 'Messages'), 'was declined').count()).toBe(3);
  });

  it("frees a parked key, whose messages then run in order, and leaves another's parked", async () => {
    const track = breakable('jobs.{id}', { durable: 'track', ordered: { key: 'id', partitions: 2 } });
    const shop = await startShop(await startNats(), { controllers: [track.controller] });
    for (const n of range(3)) await shop.publisher.publish('jobs.oslo', { n, error: n === 0 && 'No such depot' });
    await shop.publisher.publish('jobs.lima', { n: 9, error: 'No such road' });
    await deadLetters(shop, 4);
    track.isMended = true;
    const page = await shop.open();

    await row(panel(page, 'Handlers'), 'Parked keys').getByRole('link', { name: 'TestController.handle' }).click();
    await row(panel(page, 'Partitions'), String(process.pid)).first().waitFor();
    await press(row(panel(page, 'Parked keys'), /oslo.*No such depot/), 'Free…');
    await press(page, 'Redrive 3 dead letters');
    await sees(page, 'Redrove 3 dead letters.');

    await until(() => track.done.length === 3);
    expect(track.done).toEqual([0, 1, 2]);
    expect((await shop.admin.listDeadLetters()).map(({ key }) => key)).toEqual(['lima']);
  });

  it('discards what was confirmed: nothing after Escape, and no dead letter that came after the count', async () => {
    const charge = breakable('jobs.*', { durable: 'charge' });
    const shop = await startShop(await startNats(), { controllers: [charge.controller] });
    const fail = (n: number) => shop.publisher.publish(`jobs.${n}`, { n, error: 'Broken' });
    await Promise.all([fail(1), fail(2)]);
    await deadLetters(shop, 2);
    const page = await shop.open('/dead-letters');

    await press(page, 'Discard all…');
    await sees(page, 'This cannot be undone');
    await page.keyboard.press('Escape');
    await page.getByRole('dialog').waitFor({ state: 'detached' });
    await press(page, 'Discard all…');
    await sees(page, 'Discard 2 dead letters');
    await fail(3);
    await deadLetters(shop, 3);
    await press(page, 'Discard 2 dead letters');

    await sees(page, 'Discarded 2 dead letters.');
    expect((await shop.admin.listDeadLetters()).map(({ subject }) => subject)).toEqual(['jobs.3']);
  });

  it('applies a filter that was typed but not entered before it discards', async () => {
    const shop = await startShop(await startNats(), { controllers: [breakable('jobs.*', {}).controller] });
    await shop.publisher.publishMany(range(3).map((n) => ({ subject: `jobs.${n}`, data: { error: 'Broken' } })));
    await deadLetters(shop, 3);
    const page = await shop.open('/dead-letters');

    await page.getByLabel('Subject', { exact: true }).fill('jobs.1');
    await press(page, 'Discard all…');
    await press(page, 'Discard 1 dead letter');

    await sees(page, 'Discarded 1 dead letter.');
    expect((await shop.admin.listDeadLetters()).map(({ subject }) => subject).sort()).toEqual(['jobs.0', 'jobs.2']);
  });

  it('pages and filters dead letters, and can send the address to someone else', async () => {
    const charge = breakable('jobs.*.*', { durable: 'charge', concurrency: 1 });
    const shop = await startShop(await startNats(), { controllers: [charge.controller] });
    await shop.publisher.publishMany(range(60).map((n) => ({ subject: `jobs.${n}.placed`, data: { error: 'No' } })));
    const letters = await deadLetters(shop, 60);
    const page = await shop.open('/dead-letters');
    const rows = panel(page, 'Messages').locator('tbody tr');

    await page.getByRole('link', { name: 'Next page' }).click();
    await sees(page, letters[59]!.subject);
    expect(await rows.count()).toBe(10);
    await page.getByLabel('Subject', { exact: true }).fill(' jobs.7.> ');
    await page.keyboard.press('Enter');
    await sees(page, 'jobs.7.placed');
    await page.reload();

    await sees(page, 'jobs.7.placed');
    expect(await rows.count()).toBe(1);
    expect(await page.getByLabel('Subject', { exact: true }).inputValue()).toBe('jobs.7.>');
  });

  itWith('consumerReset')('pauses and resumes a handler, and replays its messages after a dry run', async () => {
    const charge = breakable('jobs.*', { durable: 'charge', concurrency: 1 });
    const shop = await startShop(await startNats(), { controllers: [charge.controller] });
    const page = await shop.open('/handlers/charge');

    await press(page, 'Pause…');
    await press(page, 'Pause');
    await sees(page, 'It gets no messages until it is resumed');
    for (const n of range(3)) await shop.publisher.publish('jobs.a', { n });
    await page.locator('.tile', { hasText: /^Lag3/ }).waitFor();
    await press(page, 'Resume');
    await until(async () => charge.done.length === 3 && (await shop.admin.status()).consumers[0]!.unsettled === 0);

    await press(page, 'Reset…');
    await page.getByLabel('Deliver from').selectOption('sequence');
    await page.getByRole('spinbutton').fill('2');
    expect(await page.getByRole('button', { name: 'Reset', exact: true }).isDisabled()).toBe(true);
    await press(page, 'Dry run');
    await sees(page, 'Its messages from 2 to 3 would be delivered again');
    expect(charge.done).toEqual([0, 1, 2]);
    await press(page, 'Reset');

    await until(() => charge.done.length === 5);
    expect(charge.done).toEqual([0, 1, 2, 1, 2]);
  });
});
