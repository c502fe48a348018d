import { once } from 'node:events';
import { connect } from 'node:net';
import { join } from 'node:path';
import { failure, startShop } from '../cli/shop';
import { handler, startApp } from '../support/app';
import { onCleanup } from '../support/cleanup';
import { cliFor } from '../support/cli';
import { startNats } from '../support/nats-server';
import { startTcpProxy } from '../support/proxy';
import { until } from '../support/wait';
import { CHANGES, clientOf, FROM_PAGE, READS, refusal, send } from './client';

async function startUi(nats: { url: string }, flags = '', env = {}) {
  const running = cliFor(nats).start(`ui --port 0 --json ${flags}`.trim(), env);
  await until(() => running.stdout().includes('\n') || running.child.exitCode !== null);
  if (!running.stdout()) throw new Error(running.stderr());
  const { url, port, token } = JSON.parse(running.stdout());
  return { ...running, url, port, token, ...clientOf(new URL(url).origin, { authorization: `Bearer ${token}` }) };
}

describe('nest-jetstream ui', () => {
  it('shows every service, and only one if --service is on the command line', async () => {
    const { nats } = await startShop('run.a');
    await startApp(nats, { service: 'audit', controllers: [handler('jobs.>', { durable: 'audit' }, () => {})] });
    const [all, one] = await Promise.all([startUi(nats), startUi(nats, '--service audit')]);

    expect((await all.get('session')).json).toEqual({ services: ['audit', 'shop'], readOnly: true });
    expect((await all.get('status')).json.status.deadLetters).toBe(1);
    expect((await all.get('status', { service: 'audit' })).json.status.consumers).toMatchObject([
      { consumer: 'audit' },
    ]);
    expect(await all.get('status', { service: 'shpo' })).toMatchObject(refusal(404, 'not-found', /No service shpo/));
    expect((await one.get('session')).json.services).toEqual(['audit']);
    expect(await one.get('status')).toMatchObject(refusal(404, 'not-found', /only the service audit/));
  });

  it('needs its token on every route, and exchanges it for a cookie', async () => {
    const { base, url, port, token } = await startUi(await startNats(), '--allow-changes');
    const wrong = '0'.repeat(token.length);
    const strangers: Record<string, string>[] = [
      {},
      { authorization: `Bearer ${wrong}` },
      { cookie: `nest-jetstream-${port}=` },
    ];
    for (const headers of strangers) {
      const stranger = clientOf(base, headers);
      for (const route of READS) expect(await stranger.get(route)).toMatchObject(refusal(401, 'denied'));
      for (const route of CHANGES) expect(await stranger.post(route)).toMatchObject(refusal(401, 'denied'));
    }
    for (const path of ['/', '/?token=', `/?token=${wrong}`]) {
      expect(await send('GET', base + path)).toMatchObject({ status: 401, text: expect.stringMatching(/printed/) });
    }

    const exchange = await send('GET', url);
    expect(exchange).toMatchObject({ status: 303, headers: { location: '/', 'referrer-policy': 'no-referrer' } });
    expect(exchange.headers['set-cookie']).toEqual([`nest-jetstream-${port}=${token}; HttpOnly; SameSite=Lax; Path=/`]);
    const cookie = `other=1; nest-jetstream-${port}=${token}`;
    expect(await send('GET', base, { cookie })).toMatchObject({ status: 200, text: expect.stringMatching(/<html/) });
    // A page on another port of this machine is the same site, so the browser adds the cookie to its requests.
    const fromOtherPort = { ...FROM_PAGE, cookie, 'sec-fetch-site': 'same-site' };
    expect(await send('POST', `${base}/api/discard?service=shop`, fromOtherPort)).toMatchObject(
      refusal(403, 'cross-site'),
    );
  });

  it('answers only to loopback names, on any forwarded port', async () => {
    const { get } = await startUi(await startNats());
    for (const host of ['localhost:9', 'LOCALHOST', '127.0.0.1:8080', '[::1]:1']) {
      expect((await get('session', {}, { host })).status).toBe(200);
    }
    for (const host of ['shop.example', 'localhost.shop.example', '127.0.0.1.shop.example:80']) {
      expect(await get('session', {}, { host })).toMatchObject({ status: 403, text: expect.stringMatching(/only at/) });
    }
  });

  it('makes changes only with --allow-changes, and logs them', async () => {
    const { nats, ids, left } = await startShop('run.a', 'mail.b');
    const [reader, writer] = await Promise.all([startUi(nats, '--hide-payloads'), startUi(nats, '--allow-changes')]);

    expect(await reader.post('discard')).toMatchObject(refusal(403, 'read-only'));
    expect((await reader.get('letter', { id: ids[0] })).json).toMatchObject({
      subject: 'jobs.run.a',
      payload: { format: 'hidden', text: '' },
    });
    expect((await writer.get('letter', { id: ids[0] })).json.payload.text).toBe('1');
    expect((await writer.post('discard', { consumer: 'run' })).json).toEqual({ count: 1, isDone: true });
    expect(await left()).toEqual([ids[1]]);
    await until(() => writer.stderr().includes('discard {"service":"shop","consumer":"run"} is done: {"count":1}'));
    expect(writer.stderr()).not.toContain(writer.token);
  });

  it('says that NATS is disconnected, and works again after the outage', async () => {
    const { nats } = await startShop('run.a');
    const proxy = await startTcpProxy(nats.server);
    const { get, stderr } = await startUi({ url: `nats://127.0.0.1:${proxy.port}` });
    expect((await get('status')).status).toBe(200);

    proxy.refusesConnections = true;
    proxy.cut();
    await until(() => stderr().includes('Lost the connection'));
    for (const route of ['session', 'status']) {
      expect(await get(route)).toMatchObject(refusal(503, 'unavailable', /disconnected/));
    }
    proxy.refusesConnections = false;
    await until(async () => (await get('status')).json.status?.deadLetters === 1);
  });

  it.each(['SIGINT', 'SIGTERM'] as const)(
    'prints its address, and ends on %s with a connection open',
    async (signal) => {
      const { child, stdout, ended } = cliFor(await startNats()).start('ui --port 0');
      await until(() => stdout().includes('\n'));
      expect(stdout()).toMatch(/^http:\/\/127\.0\.0\.1:\d+\/\?token=[0-9a-f]{48}\n$/);
      const socket = connect(Number(new URL(stdout()).port), '127.0.0.1').on('error', () => {});
      onCleanup(() => socket.destroy());
      await once(socket, 'connect');

      child.kill(signal);
      expect((await ended).code).toBe(0);
    },
  );

  it('explains a port that is taken or wrong, and an unknown service', async () => {
    const nats = await startNats();
    const [{ port }, { run }] = [await startUi(nats), cliFor(nats)];
    expect(await run(`ui --port ${port}`)).toMatchObject(failure(1, /it is in use. Give another --port/));
    expect(await run('ui --port 70000')).toMatchObject(failure(2, /from 0 to 65535/));
    expect(await run('ui --port 0 --service shpo')).toMatchObject(failure(4, /No service 'shpo'/));
  });

  it('does not load Nest', async () => {
    const NODE_OPTIONS = `--require "${join(__dirname, 'without-nest.cjs')}"`;
    const { get } = await startUi((await startShop()).nats, '', { NODE_OPTIONS });
    expect((await get('status')).status).toBe(200);
  });
});
