import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { join } from 'node:path';
import { startApp } from '../support/app';
import { onCleanup } from '../support/cleanup';
import { startNats } from '../support/nats-server';
import { until } from '../support/wait';

const PATIENCE = 120_000;

async function startSample({ url }: { url: string }) {
  const script = join(__dirname, '../../scripts/start.mjs');
  const child = spawn(process.execPath, [script, 'dashboard', '--no-ui'], {
    env: { ...process.env, NATS_URL: url, DATABASE_URL: '' },
  });
  let output = '';
  for (const stream of [child.stdout, child.stderr]) stream.on('data', (text) => (output += text));
  const closed = once(child, 'close');
  const stop = () => (child.kill('SIGINT'), closed);
  onCleanup(stop);
  await until(() => output.includes('Orders are coming in') || child.exitCode !== null, PATIENCE);
  return { output, stop };
}

it(
  'runs the sample under traffic with every kind of failure, ends its workers on Ctrl-C, and can run again',
  async () => {
    const nats = await startNats();
    const adminOf = async (service: string) => (await startApp(nats, { service, streams: [] })).admin;
    const first = await startSample(nats);
    expect(first.output).toContain('from number 1.');
    const [orders, billing, stock] = await Promise.all(['orders', 'billing', 'stock'].map(adminOf));

    await until(async () => {
      const reasons = (await orders!.listDeadLetters({ consumer: 'charge-orders' })).map(({ error }) => error.name);
      return new Set(reasons).size === 3;
    }, PATIENCE);
    await until(async () => (await orders!.status()).consumers.some(({ ordered }) => ordered?.parkedKeys.length));
    expect((await billing!.status()).consumers).toMatchObject([{ cron: {} }, {}, { consumer: 'send-invoices' }]);
    await until(async () => (await stock!.status()).outbox);

    expect(await first.stop()).toEqual([130, null]);
    await until(async () => (await nats.jsm.consumers.info('ORDERS', 'charge-orders')).num_waiting === 0, PATIENCE);
    expect((await startSample(nats)).output).toMatch(/from number \d\d+\./);
  },
  3 * PATIENCE,
);
