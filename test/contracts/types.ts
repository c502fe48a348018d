// The compiler is this file's test: `npm run typecheck` fails if a marked line compiles, or another line does not.
import { applyDecorators } from '@nestjs/common';
import { type ClientProxy, Ctx, NatsRecord, Payload } from '@nestjs/microservices';
import { FastifyAdapter } from '@nestjs/platform-fastify';
import { Test } from '@nestjs/testing';
import { IsInt } from 'class-validator';
import {
  type JetStreamBatchContext,
  type JetStreamClientProxy,
  type JetStreamContext,
  JetStreamHandler,
  type JetStreamHandlerOptions,
  type JetStreamModuleOptions,
  type JetStreamPublisher,
  type PublishMessage,
  type PublishResult,
} from 'nest-jetstream';
import {
  type ContextOf,
  defineMessage,
  type InputOf,
  type MessageContract,
  type PayloadOf,
  typeOnly,
} from 'nest-jetstream/contracts';
import { type Outbox, Tx } from 'nest-jetstream/sql';
import { createJetStreamContext, JetStreamTestHarness } from 'nest-jetstream/testing';
import * as v from 'valibot';
import { z } from 'zod';

type Equal<A, B> = (<T>() => T extends A ? 1 : 2) extends <T>() => T extends B ? 1 : 2 ? true : false;
const same = <A, B>(verdict: Equal<A, B>) => verdict;

class Refund {
  @IsInt() cents!: number;
  euros() {
    return this.cents / 100;
  }
}

const Placed = defineMessage('orders.{orderId}.placed', {
  schema: z.object({ total: z.number(), at: z.string().transform((text) => new Date(text)) }),
});
const Paid = defineMessage('orders.{orderId}.paid', { schema: v.object({ by: v.picklist(['card', 'cash']) }) });
const Refunded = defineMessage('shops.{shop}.{orderId}.refunded', { schema: Refund });
const Ping = defineMessage('ping', { schema: typeOnly<{ n: number }>() });
type Placed = typeof Placed;
type Paid = typeof Paid;

same<InputOf<Placed>, { total: number; at: string }>(true);
same<PayloadOf<Placed>, { total: number; at: Date }>(true);
same<PayloadOf<Placed | Paid>, { total: number; at: Date } | { by: 'card' | 'cash' }>(true);
same<InputOf<typeof Refunded>, { cents: number }>(true);
same<PayloadOf<typeof Refunded>, Refund>(true);
same<PayloadOf<typeof Ping>, { n: number }>(true);
same<ContextOf<typeof Refunded>['params'], { readonly shop: string; readonly orderId: string }>(true);

// @ts-expect-error A schema is required.
defineMessage('a', {});
// @ts-expect-error Not a schema.
defineMessage('a', { schema: { total: Number } });
// @ts-expect-error `typeOnly` was not called.
defineMessage('a', { schema: typeOnly<string> });

Refunded.subject({ shop: 'oslo', orderId: 42 });
Ping.subject();
// @ts-expect-error A parameter is misspelt.
Placed.subject({ orderID: '42' });
// @ts-expect-error A parameter is missing.
Refunded.subject({ shop: 'oslo' });
// @ts-expect-error All parameters are missing.
Placed.subject();
// @ts-expect-error A parameter may be undefined.
Placed.subject({ orderId: undefined as string | undefined });

const subject = Placed.subject({ orderId: '42' });
const order = { total: 1, at: '2030-01-01' };

export function publishing(publisher: JetStreamPublisher, outbox: Outbox, client: JetStreamClientProxy, tx: object) {
  publisher.publish(subject, order, { id: 'a' });
  publisher.publish(Refunded.subject({ shop: 'oslo', orderId: 42 }), { cents: 1 });
  // @ts-expect-error A field has the wrong type.
  publisher.publish(subject, { ...order, total: '1' });
  // @ts-expect-error A field is missing.
  publisher.publish(subject, { total: 1 });
  // @ts-expect-error A field is misspelt.
  publisher.publish(subject, { total: 1, at: '', totl: 2 });
  // @ts-expect-error That is the schema's output.
  publisher.publish(subject, { total: 1, at: new Date() });
  // @ts-expect-error The payload is missing.
  publisher.publish(subject);
  // @ts-expect-error That is the contract, and not its subject.
  publisher.publish(Placed, order);

  publisher.publishMany([
    { subject, data: order },
    { subject: Ping.subject(), data: { n: 1 }, id: 'a' },
    { subject: 'plain', data: 1 },
  ]);
  publisher.publishMany([1, 2].map((orderId) => ({ subject: Placed.subject({ orderId }), data: order })));
  // @ts-expect-error The payloads are swapped.
  publisher.publishMany([{ subject, data: { n: 1 } }, { subject: Ping.subject(), data: order }]); // prettier-ignore
  // @ts-expect-error A field is missing.
  publisher.publishMany([1, 2].map((orderId) => ({ subject: Placed.subject({ orderId }), data: { total: 1 } })));

  outbox.publish(tx, subject, order, { key: 42 });
  // @ts-expect-error A field is missing.
  outbox.publish(tx, subject, { total: 1 });

  client.emit(subject, order);
  client.emit(subject, new NatsRecord(order, { Tenant: 'acme' }));
  client.send(subject, order);
  client.send<number, InputOf<Placed>>(subject, order);
  // @ts-expect-error A field is missing.
  client.emit(subject, { total: 1 });
  // @ts-expect-error A field is missing.
  client.send(subject, new NatsRecord({ total: 1 }));
}

export function testing(harness: JetStreamTestHarness) {
  harness.publish(subject, order);
  // @ts-expect-error A field is missing.
  harness.publish(subject, { total: 1 });
  // @ts-expect-error A field is missing.
  harness.request(subject, { total: 1 });
  const [[all], [one]] = [harness.published(Placed), harness.published(subject)];
  same<NonNullable<typeof all | typeof one>['data'], InputOf<Placed>>(true);
  const ctx = createJetStreamContext({ contract: Paid, params: { orderId: '42' }, payload: { by: 'card' } });
  same<typeof ctx, ContextOf<Paid>>(true);
  // @ts-expect-error A parameter is misspelt.
  createJetStreamContext({ contract: Paid, params: { id: '42' }, payload: { by: 'card' } });
  return [all, one, ctx];
}

export const onFastify = () =>
  JetStreamTestHarness.create(Test.createTestingModule({}), {
    http: new FastifyAdapter(),
    configure: (app) => app.setGlobalPrefix('api'),
  });

export function withoutContracts<Pattern, Data>(
  [publisher, client]: [JetStreamPublisher, JetStreamClientProxy],
  [pattern, data, anything]: [Pattern, Data, unknown],
  messages: PublishMessage[],
) {
  publisher.publish('orders.42.placed');
  publisher.publish('orders.42.placed', data);
  publisher.publishMany(messages);
  publisher.publishMany([{ subject: 'a' }]);
  client.emit(pattern, data);
  client.emit(anything, anything);
  client.send<number, Data>({ cmd: 'sum' }, data);
  // @ts-expect-error The payload is not of the given type.
  client.send<number, string>('sum', 1);
  const proxy: ClientProxy = client as ClientProxy<any>;
  const fake: Pick<JetStreamPublisher, 'publish' | 'publishMany'> = {
    publish: async (_subject: string, _data?: unknown) => ({}) as PublishResult,
    publishMany: async (_messages: readonly PublishMessage[]) => [],
  };
  const inferred: Partial<JetStreamPublisher> = {
    publish: async (subject, _data) => ({ id: `${subject}` }) as PublishResult,
    publishMany: async (all) => all.map(() => ({}) as PublishResult),
  };
  same<Parameters<JetStreamPublisher['publish']>[0], string>(true);
  same<Parameters<typeof JetStreamHandler>, [subject: string, options?: JetStreamHandlerOptions]>(true);
  return [proxy, fake, inferred];
}

export const options: Partial<JetStreamModuleOptions> = { sends: [Placed, Paid, Refunded, Ping] };
export const combined = applyDecorators(JetStreamHandler(Placed, { concurrency: 1 }));

export function OwnDecorator(contract: MessageContract): MethodDecorator {
  return JetStreamHandler(contract, { idempotency: true });
}

export class Handlers {
  @JetStreamHandler(Placed, { ordered: { key: 'orderId' }, idempotency: { key: (_, ctx) => ctx.params.orderId } })
  full(@Payload() _order: PayloadOf<Placed>, @Ctx() ctx: ContextOf<Placed>, @Tx() _tx: object) {
    const plain: JetStreamContext = ctx;
    // @ts-expect-error The subject has no such parameter.
    return [plain, ctx.params.orderID];
  }

  @JetStreamHandler(Placed)
  nothing() {}

  @JetStreamHandler(Placed)
  partOfThePayload(@Payload() _order: { total: number }, @Ctx() _ctx: JetStreamContext) {}

  @JetStreamHandler(Placed)
  untyped(@Payload() _order: any, ..._rest: unknown[]) {}

  @JetStreamHandler(Placed)
  contextFirst(@Ctx() _ctx: ContextOf<Placed>, @Payload() _order?: PayloadOf<Placed>) {}

  @JetStreamHandler(Placed)
  @JetStreamHandler(Paid)
  stacked(@Payload() _event: PayloadOf<Placed | Paid>, @Ctx() _ctx: ContextOf<Placed | Paid>) {}

  @JetStreamHandler(Placed, { ordered: { key: (payload) => payload.at.toISOString() } })
  keyOfTheOutput() {}

  // @ts-expect-error That is another contract's payload.
  @JetStreamHandler(Placed)
  wrongPayload(@Payload() _order: PayloadOf<Paid>) {}

  // @ts-expect-error The payload has no such field.
  @JetStreamHandler(Placed)
  expectsMore(@Payload() _order: PayloadOf<Placed> & { sku: string }) {}

  // @ts-expect-error That is the schema's input.
  @JetStreamHandler(Placed)
  wrongPayloadAfterContext(@Ctx() _ctx: JetStreamContext, @Payload() _order: InputOf<Placed>) {}

  // @ts-expect-error That is another contract's context.
  @JetStreamHandler(Placed)
  wrongContext(@Payload() _order: PayloadOf<Placed>, @Tx() _tx: object, @Ctx() _ctx: ContextOf<Paid>) {}

  // @ts-expect-error The subject has no such parameter.
  @JetStreamHandler(Placed, { ordered: { key: 'orderID' } })
  wrongKey() {}

  // @ts-expect-error The subject has no such parameter.
  @JetStreamHandler(Placed, { group: { key: 'orderID', concurrency: 2 } })
  wrongGroupKey() {}

  // @ts-expect-error The subject has no such parameter.
  @JetStreamHandler(Refunded, { ordered: { key: ['shop', 'order'] } })
  wrongKeyInList() {}

  // @ts-expect-error The payload has no such field.
  @JetStreamHandler(Placed, { idempotency: { key: (payload) => payload.id } })
  wrongKeyFunction() {}

  // @ts-expect-error Not an option.
  @JetStreamHandler(Placed, { concurency: 1 })
  wrongOption() {}

  @JetStreamHandler(Placed, { batch: { size: 10, wait: '1s' } })
  batch(@Payload() _orders: PayloadOf<Placed>[], @Ctx() batch: JetStreamBatchContext<ContextOf<Placed>>) {
    return batch.messages[0]?.params.orderId;
  }

  @JetStreamHandler(Placed, { batch: { size: 10, wait: '1s' } })
  plainBatchContext(@Payload() _orders: PayloadOf<Placed>[], @Ctx() _batch: JetStreamBatchContext) {}

  // @ts-expect-error A batch is an array.
  @JetStreamHandler(Placed, { batch: { size: 10, wait: '1s' } })
  batchOfOne(@Payload() _order: PayloadOf<Placed>) {}

  @JetStreamHandler('orders.{id}.*', { messages: [Placed, Paid], ordered: { key: 'id' } })
  union(@Ctx() ctx: ContextOf<Placed | Paid>): number | string {
    switch (ctx.template) {
      case Placed.template:
        return ctx.payload.total;
      case Paid.template:
        return ctx.payload.by;
    }
  }

  @JetStreamHandler('orders.*.*', { messages: [Placed, Paid], ordered: { key: (_, ctx) => ctx.params.orderId } })
  unionWithKeyFunction(@Payload() _event: PayloadOf<Placed | Paid>) {}

  // @ts-expect-error The method takes only one of the payloads.
  @JetStreamHandler('orders.*.*', { messages: [Placed, Paid] })
  partOfTheUnion(@Payload() _event: PayloadOf<Placed>) {}

  // @ts-expect-error The handler's own subject has no such parameter.
  @JetStreamHandler('orders.{id}.*', { messages: [Placed, Paid], ordered: { key: 'orderId' } })
  wrongKeyOfUnion() {}
}
