import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { join } from 'node:path';
import { startApp } from '../support/app';
import { onCleanup } from '../support/cleanup';
import { startNats } from '../support/nats-server';
import { until } from '../support/wait';

const PATIENCE = 120_000;

async function startSample({ url }: { url: string }, env = {}) {
  const script = join(__dirname, '../../scripts/start.mjs');
  const child = spawn(process.execPath, [script, 'dashboard', '--no-ui'], {
    env: { ...process.env, NATS_URL: url, DATABASE_URL: '', ...env },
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
  'runs the sample under traffic with every kind of failure, ends its services on Ctrl-C, and can run again',
  async () => {
    const nats = await startNats();
    const adminOf = async (service: string) => (await startApp(nats, { service, streams: [] })).admin;
    // `npm start` covers PostgreSQL, so this run uses PGlite.
    const first = await startSample(nats, { POSTGRES_BIN: 'none' });
    expect(first.output).toContain('from number 1.');
    const [orders, payments, stock] = await Promise.all(['orders', 'payments', 'stock'].map(adminOf));

    await until(async () => {
      const reasons = (await payments!.listDeadLetters()).map(({ reason }) => reason);
      return reasons.includes('invalid') && reasons.includes('exhausted');
    }, PATIENCE);
    await until(async () => (await payments!.listRetries()).retries.length > 0, PATIENCE);
    await until(
      async () => (await orders!.status()).consumers.some(({ ordered }) => ordered?.parkedKeys.length),
      PATIENCE,
    );
    await until(async () => (await orders!.listTimers()).timers.length > 0, PATIENCE);
    expect((await orders!.status()).consumers).toMatchObject([{ consumer: 'checkout' }, { cron: {} }]);
    await until(async () => (await stock!.status()).outbox, PATIENCE);

    expect(await first.stop()).toEqual([130, null]);
    await until(async () => (await nats.jsm.consumers.info('PAYMENTS', 'charge')).num_waiting === 0, PATIENCE);
    expect((await startSample(nats)).output).toMatch(/from number \d\d+\./);
  },
  3 * PATIENCE,
);
