import { join } from 'node:path';
import type { JetStreamModuleOptions } from 'nest-jetstream';
import { NO_SERVER } from '../provisioning/billing';
import { MIB, topologyOf } from '../provisioning/support';
import { startApp } from '../support/app';
import { cliFor } from '../support/cli';
import { startNats } from '../support/nats-server';
import { until } from '../support/wait';
import { CONSUMER, cron, EVERY_SECOND, healthOf, STREAM } from './support';

const MODULE = join(__dirname, '../../build/workers/cron-worker.js');

function command(nats: { url: string }, line: string, module: Partial<JetStreamModuleOptions>, env = {}) {
  const CRON = JSON.stringify({ expression: EVERY_SECOND, module });
  return cliFor(nats, { CRON, ...env }).run([...line.split(' '), '--module', MODULE]);
}

it('the manifest has the stream, as replicated as the declared ones, and the AsyncAPI document has nothing', async () => {
  const streams = [{ name: 'ORDERS', subjects: ['orders.>'], num_replicas: 3, placement: { cluster: 'eu', tags: [] } }];
  const module = { streams, internalStreams: { maxBytes: MIB } };

  const [manifest, document] = await Promise.all(
    ['manifest', 'asyncapi'].map((line) => command(NO_SERVER, line, module)),
  );

  const { streams: listed, consumers, expected } = JSON.parse(manifest!.stdout);
  for (const name of [STREAM, 'njs1-dead-shop']) {
    const { config } = listed.find((each: { name: string }) => each.name === name);
    expect(config).toMatchObject({ num_replicas: 3, placement: { cluster: 'eu' }, max_bytes: MIB });
  }
  expect(consumers).toContainEqual(expect.objectContaining({ name: CONSUMER, stream: STREAM }));
  expect(expected.streams).toEqual([]);
  expect(JSON.parse(document!.stdout).operations).toEqual({});
});

it.each(['verify', 'apply'] as const)(
  "with `provision: '%s'`, the printed permissions are enough",
  async (provision) => {
    const users = ['worker', 'operator'].map(async (role) => {
      const { stdout } = await command(NO_SERVER, `manifest --format permissions --role ${role}`, { provision });
      return `{ user: ${role}, password: ${role}\n${stdout} }`;
    });
    const all = ['{ user: admin, password: admin }', ...(await Promise.all(users))].join('\n');
    const limits = `jetstream { max_bytes_required: true, max_ack_pending: 50, max_file: ${256 * MIB} }`;
    const nats = await startNats(`accounts { APP { ${limits}, users: [${all}] } }`, { user: 'admin', pass: 'admin' });
    const asAdmin = (line: string) =>
      command(nats, line, { provision }, { NATS_USER: 'admin', NATS_PASSWORD: 'admin' });
    const job = cron(
      EVERY_SECOND,
      { retry: { attempts: 1 } },
      () => job.due.length === 1 && Promise.reject(new Error('once')),
    );
    const connection = { user: 'worker', pass: 'worker' };
    const start = () => startApp(nats, { controllers: job.controllers, streams: [], provision, connection });
    if (provision === 'verify') {
      await expect(start()).rejects.toThrow(`Stream ${STREAM} (cron schedules and ticks) is missing`);
      expect(await asAdmin('plan')).toMatchObject({ code: 7, stdout: expect.stringContaining(`Consumer ${CONSUMER}`) });
      expect(await asAdmin('apply')).toMatchObject({
        code: 0,
        stdout: expect.stringContaining(`Created stream ${STREAM}`),
      });
      expect((await nats.jsm.streams.info(STREAM)).state.messages).toBe(0);
    }
    const before = await topologyOf(nats);
    const operator = cliFor(nats, { NATS_USER: 'operator', NATS_PASSWORD: 'operator' });

    const worker = await start();
    await until(async () => (await worker.admin.status()).deadLetters === 1);
    await operator.json('dlq redrive --all -y');

    await until(() => job.due.lastIndexOf(job.due[0]!) > 0);
    expect((await operator.json('status')).consumers).toMatchObject([{ cron: { name: 'report' } }]);
    expect([(await healthOf(worker.app)).problems, worker.errors]).toEqual([[], []]);
    if (provision === 'verify') expect(await topologyOf(nats)).toEqual(before);
  },
);
