import { once } from 'node:events';
import { Agent, type IncomingMessage, request } from 'node:http';
import { deadLetters, publishAll } from '../support/app';
import { onCleanup } from '../support/cleanup';
import { startNats } from '../support/nats-server';
import { startTcpProxy } from '../support/proxy';
import { gate, range, until } from '../support/wait';
import { FROM_PAGE, refusal } from './client';
import { PLATFORMS, type ShopOptions, startShop } from './shop';

const LETTERS = 600;

/** A shop whose link to NATS the test controls. */
async function startProxiedShop(options: ShopOptions = {}) {
  const nats = await startNats();
  const proxy = await startTcpProxy(nats.server);
  const connection = { servers: `127.0.0.1:${proxy.port}` };
  return { proxy, ...(await startShop({ nats, connection, dashboard: { readOnly: false }, ...options })) };
}

/** Starts a discard over a slow link and a connection that is kept alive, and returns once it has sent its first line. */
async function startSlowDiscard(options?: ShopOptions) {
  const shop = await startProxiedShop(options);
  await publishAll(shop.nats, 'jobs.run.a', range(LETTERS));
  await deadLetters(shop, LETTERS);
  shop.proxy.setDelay({ down: 200 });
  const agent = new Agent({ keepAlive: true });
  onCleanup(() => agent.destroy());
  const outgoing = request(shop.urlOf('discard'), { method: 'POST', headers: FROM_PAGE, agent }).end();
  const [response] = (await once(outgoing, 'response')) as [IncomingMessage];
  let text = '';
  response.on('data', (chunk) => (text += chunk)).on('error', () => {});
  const lines = () => text.split('\n').flatMap((line) => (line ? [JSON.parse(line)] : []));
  await until(() => lines().length > 0);
  return { ...shop, response, lines };
}

describe.each(PLATFORMS)('a long change on %s', (platform) => {
  it('reports its progress, and stops when the request closes', async () => {
    const { proxy, response, lines, logs, left } = await startSlowDiscard({ platform });
    await until(() => lines().length > 1);
    response.destroy();

    const line = await until(() =>
      logs.find((each) => /^discard .* stopped after \d+ .*request was closed/.test(each)),
    );
    proxy.setDelay();
    const count = Number(/after (\d+)/.exec(line)![1]);
    expect(count).toBeLessThan(LETTERS);
    expect(await left()).toHaveLength(LETTERS - count);
  });

  it('stops when the application closes', async () => {
    const { proxy, close, response, lines, logs } = await startSlowDiscard({ platform });
    const closing = close();
    // On a slow link, the last batch could take longer than the wait for open requests.
    proxy.setDelay();
    await closing;
    await until(() => response.destroyed);

    const { count, error } = lines().at(-1);
    expect(error).toEqual({ code: 'unavailable', message: "The dashboard's server is shutting down." });
    expect(count).toBeLessThan(LETTERS);
    expect(logs).toContainEqual(expect.stringContaining(`failed after ${count} dead letter(s)`));
  });
});

describe("the dashboard's limits", () => {
  it('refuse reads beyond 32 at once, and still allow a change', async () => {
    const held = gate();
    let calls = 0;
    const redact = (data: object) => ('bytes' in data && ++calls ? held.opened.then(() => data) : data);
    const { get, post, fail } = await startShop({ dashboard: { redact, readOnly: false } });
    const id = await fail('run.a');
    const reads = range(32).map(() => get('letter', { id }));
    await until(() => calls === 32);

    expect(await get('status')).toMatchObject(refusal(429, 'busy'));
    expect((await post('discard', { dryRun: true })).json.count).toBe(1);
    held.open();
    expect(new Set((await Promise.all(reads)).map(({ status }) => status))).toEqual(new Set([200]));
    expect((await get('status')).status).toBe(200);
  });

  it('refuse a fifth long change, and let any number of requests share a read of the status', async () => {
    const [admitted, total] = [gate(), 5 + 50];
    let arrived = 0;
    const canActivate = () => {
      if (++arrived === total) admitted.open();
      return admitted.opened.then(() => true);
    };
    const { get, post } = await startShop({ dashboard: { guards: [{ canActivate }], readOnly: false } });
    const [changes, reads] = [range(5).map(() => post('discard')), range(50).map(() => get('status'))];

    expect((await Promise.all(changes)).map(({ status }) => status).sort()).toEqual([200, 200, 200, 200, 429]);
    expect(new Set((await Promise.all(reads)).map(({ status }) => status))).toEqual(new Set([200]));
  });

  it('refuse at once while NATS is disconnected', async () => {
    const { proxy, get, post } = await startProxiedShop();
    proxy.refusesConnections = true;
    proxy.cut();
    await until(async () => (await get('status')).json.error?.message === 'NATS is disconnected.');

    const answers = [await get('letters'), await get('trace', { subject: 'jobs.>' }), await post('redrive')];
    for (const answer of answers) expect(answer).toMatchObject(refusal(503, 'unavailable', /^NATS is disconnected/));
    expect((await get('session')).status).toBe(200);
    proxy.refusesConnections = false;
    await until(async () => (await get('status')).status === 200);
  });
});
