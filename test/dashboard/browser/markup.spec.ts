import { describeInBrowser, panel } from './browser';
import { MARKUP, startWithMarkup } from './markup';

describeInBrowser("the dashboard's page", () => {
  it('shows HTML in a payload, a header, a subject, a key and an error as text', async () => {
    const shop = await startWithMarkup();
    const page = await shop.open(`/dead-letters/${shop.letter.id}`);

    expect(JSON.parse((await panel(page, 'Payload').locator('pre').textContent())!)).toEqual({ note: MARKUP });
    expect(await panel(page, 'Headers').textContent()).toContain(`X-Note${MARKUP}`);
    expect(await panel(page, 'Stack trace').textContent()).toContain(MARKUP);
    expect(await page.getByRole('heading', { level: 1 }).textContent()).toBe(`jobs.${MARKUP}`);
    expect(await shop.inEachView(page, () => page.locator('img, b, div script').count())).toEqual({});
  });
});
