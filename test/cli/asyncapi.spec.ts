import { mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { jetStreamAsyncApi } from 'nest-jetstream';
import { accepts, expectValid, messagesOf } from '../asyncapi/support';
import { commandsFor, MODULE, NO_SERVER } from '../provisioning/billing';
import { onCleanup } from '../support/cleanup';
import { cliFor } from '../support/cli';
import { billingModule } from '../workers/billing-module';

/** Writes an ES module inside the package, where `nest-jetstream` is the ESM build. The command is the CommonJS one. */
function esModule(code: string) {
  const folder = mkdtempSync(join(MODULE, '../../asyncapi-'));
  onCleanup(() => rmSync(folder, { recursive: true }));
  writeFileSync(join(folder, 'app.mjs'), code);
  return join(folder, 'app.mjs');
}

it('prints the document of the function, with no server, no database and no credential', async () => {
  const config = { options: { eventPatterns: true, connection: { servers: 'nats://u:hunter2@127.0.0.1:1' } } };

  const { code, stdout, stderr } = await commandsFor(NO_SERVER, config).run(
    'asyncapi --title Billing --api-version 2.1 --description a\x85\u202eb',
  );

  const info = { title: 'Billing', version: '2.1', description: 'a\x85\u202eb' };
  expect({ code, stderr }).toEqual({ code: 0, stderr: 'Loading the configuration\n' });
  expect(JSON.parse(stdout)).toEqual(await jetStreamAsyncApi(billingModule(config).module, info));
  expect(stdout).not.toMatch(/hunter2|\x85|\u202e/);
  await expectValid(JSON.parse(stdout));
});

it('names the streams and consumers that the manifest has', async () => {
  const commands = commandsFor(NO_SERVER, { options: { eventPatterns: true } });

  const [document, manifest] = await Promise.all([commands.json('asyncapi'), commands.json('manifest')]);

  const facts = Object.values<any>(document.operations).flatMap((operation) => operation['x-jetstream'] ?? []);
  const unordered = facts.filter(({ ordered }) => !ordered).map(({ consumer }) => consumer);
  const onOrders = manifest.consumers.filter(({ stream }: any) => stream === 'ORDERS');
  expect(facts.map(({ stream }) => stream)).toEqual(Array(4).fill('ORDERS'));
  expect(unordered).toEqual(onOrders.map(({ name }: any) => name).sort());
});

it('reads the contracts and codecs of an ES module, and says on stderr what it leaves out', async () => {
  const file = esModule(`
    import { Codecs, JetStreamModule } from 'nest-jetstream';
    import { defineMessage } from 'nest-jetstream/contracts';
    import { z } from 'zod';
    export const AppModule = JetStreamModule.forRoot({
      service: 'shop',
      codec: Codecs.nestEnvelope,
      sends: [defineMessage('sold', { schema: z.number() }), defineMessage('dated', { schema: z.date() })],
    });`);

  const { code, stdout, stderr } = await cliFor(NO_SERVER).run(['asyncapi', '--json', '--module', file]);

  const document = JSON.parse(stdout);
  const [{ payload }] = messagesOf(document, document.operations['send.sold']);
  expect(code).toBe(0);
  expect(stdout).toMatch(/^.+\n$/);
  expect(stderr).toMatch(/^The payload of dated is left out.*\n$/);
  expect([1, 'one'].map((data) => accepts(document, payload, { pattern: 'sold', data }))).toEqual([true, false]);
});

it('describes a named connection', async () => {
  const commands = commandsFor(NO_SERVER, {
    eu: { service: 'europe' },
    handlers: { 'eu.orders': { connection: 'eu', durable: 'eu' } },
  });

  expect(Object.keys((await commands.json('asyncapi --connection eu')).operations)).toEqual(['receive.eu']);
});

it('refuses an empty title', async () => {
  expect(await commandsFor(NO_SERVER).run('asyncapi --title=')).toMatchObject({
    code: 2,
    stderr: expect.stringMatching(/--title.*It is empty/),
  });
});
