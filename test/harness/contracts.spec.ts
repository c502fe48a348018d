import { ClientsModule } from '@nestjs/microservices';
import { JetStreamClientProxy, JetStreamPublisher } from 'nest-jetstream';
import { defineMessage } from 'nest-jetstream/contracts';
import { createJetStreamContext, JetStreamTestHarness } from 'nest-jetstream/testing';
import { firstValueFrom } from 'rxjs';
import { z } from 'zod';
import { schemaThatAwaits, typedHandler } from '../contracts/support';
import { replier } from '../nest/patterns-app';
import { sleep } from '../support/wait';
import { builderWith, startHarness } from './start';

const schema = z.object({ cents: z.coerce.number<string>() });
const Placed = defineMessage('orders.{orderId}.placed', { schema });
const Paid = defineMessage('orders.{orderId}.paid', { schema });

it('runs contracts, propagation and interceptors as on a server', async () => {
  const Quote = defineMessage('quote.{shop}', { schema });
  const harness: Awaited<ReturnType<typeof startHarness>> = await startHarness({
    propagateHeaders: ['Tenant'],
    publishInterceptors: [{ intercept: (message, next) => (message.headers.set('Via', 'shop'), next()) }],
    controllers: [
      replier(Quote, ({ cents }) => cents + 1),
      typedHandler(Placed, {}, ({ cents }, ctx) =>
        harness.get(JetStreamPublisher).publish(Paid.subject(ctx.params), { cents: `${cents + 1}` }),
      ),
    ],
  });
  const subject = Placed.subject({ orderId: 1 });
  harness.failNextPublish(Paid);

  expect(await harness.publish(subject, { cents: '1' }, { headers: { Tenant: 'a' } })).toMatchObject([
    { status: 'retrying' },
  ]);
  await harness.advance('1s');
  await expect(harness.publish(subject, { cents: 'x' })).rejects.toThrow('cents: ');
  expect(await harness.publish(String(subject), { cents: 'x' })).toMatchObject([{ reason: 'invalid' }]);

  const [paid, ...others] = harness.published(Paid);
  expect([paid!.data, paid!.headers.get('Tenant'), paid!.headers.get('Via'), others]).toEqual([
    { cents: '2' },
    'a',
    'shop',
    [],
  ]);
  expect(harness.published(subject).map(({ headers }) => headers.has('Via'))).toEqual([false, false]);
  expect(harness.published(Paid.subject({ orderId: 2 }))).toEqual([]);
  expect(await harness.request(Quote.subject({ shop: 'oslo' }), { cents: '1' })).toBe(2);
});

it('waits for a schema that takes real time before a key function', async () => {
  const Slow = defineMessage('slow', { schema: schemaThatAwaits(() => sleep(50)) });
  const harness = await startHarness({ controllers: [typedHandler(Slow, { ordered: { key: String } }, () => {})] });

  expect(await harness.publish(Slow.subject(), 1)).toMatchObject([{ status: 'acked' }]);
});

it("waits for the schema of the application's own publish, in `advance` and in `close`", async () => {
  const subject = defineMessage('slow', { schema: schemaThatAwaits(() => sleep(50)) }).subject();
  const harness = await startHarness({});
  const publish = () => harness.get(JetStreamPublisher).publish(subject, 1);

  await Promise.all([publish(), harness.advance('1m')]);
  await Promise.all([publish(), harness.close()]);

  expect(harness.published('slow')).toHaveLength(2);
});

it("creates a contract's context for a unit test", () => {
  const ctx = createJetStreamContext({ contract: Paid, params: { orderId: '7' }, payload: { cents: 1 }, attempt: 2 });

  expect([ctx.subject, ctx.template, ctx.params, ctx.payload, ctx.attempt]).toEqual([
    'orders.7.paid',
    Paid.template,
    { orderId: '7' },
    { cents: 1 },
    2,
  ]);
});

it('moves a registered client to the instance that is still running', async () => {
  const imports = [ClientsModule.register([{ name: 'CLIENT', customClass: JetStreamClientProxy }])];
  const first = await startHarness({ imports });
  const second = await startHarness({ imports }, { shareBrokerWith: first });
  const client = first.get<JetStreamClientProxy>('CLIENT');
  await firstValueFrom(client.emit(Paid.subject({ orderId: 1 }), { cents: '1' }));

  await second.close();
  await firstValueFrom(client.emit(Paid.subject({ orderId: 2 }), { cents: '1' }));

  expect(first.published(Paid)).toHaveLength(2);
});

it("does not warn of a handler whose stream is another service's", async () => {
  const warnings: unknown[] = [];
  const logger = { log() {}, error() {}, warn: (line: unknown) => warnings.push(line) };
  const builder = builderWith({ controllers: [typedHandler(Placed, {}, () => {})] }).setLogger(logger);

  await (await JetStreamTestHarness.create(builder)).close();

  expect(warnings).toEqual([]);
});
