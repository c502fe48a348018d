import 'reflect-metadata';
import { inspect } from 'node:util';
import { Controller, ValidationPipe } from '@nestjs/common';
import { APP_PIPE } from '@nestjs/core';
import { EventPattern, NatsRecord, Payload } from '@nestjs/microservices';
import { Transform, Type } from 'class-transformer';
import { IsInt, IsString, registerDecorator, ValidateNested } from 'class-validator';
import { PublishError, RequestError } from 'nest-jetstream';
import { defineMessage, typeOnly } from 'nest-jetstream/contracts';
import { firstValueFrom } from 'rxjs';
import * as v from 'valibot';
import { z } from 'zod';
import { failureOf, typedHandler } from '../contracts/support';
import { allSettled, deadLetters, handler, publishAll, startApp } from '../support/app';
import { startNats } from '../support/nats-server';
import { until } from '../support/wait';
import { replier, replies, startWithClient } from './patterns-app';

const isKnown = async (sku: string) => sku !== 'gone';
const upper = (sku: string) => sku.toUpperCase();

class Price {
  @IsInt() cents!: number;
}

class Order {
  @Transform(({ value }) => (typeof value === 'string' ? upper(value) : value))
  @IsString()
  sku!: string;

  @Type(() => Price)
  @ValidateNested()
  price!: Price;
}

class KnownOrder extends Order {}
registerDecorator({
  target: KnownOrder,
  propertyName: 'sku',
  async: true,
  validator: {
    validate: async (sku: unknown) => typeof sku === 'string' && isKnown(sku.toLowerCase()),
    defaultMessage: () => 'is unknown',
  },
});

const zodPrice = z.object({ cents: z.int() });
const valibotPrice = v.object({ cents: v.number() });
const ASYNC = {
  'zod, async': z.object({ sku: z.string().refine(isKnown, 'is unknown').transform(upper), price: zodPrice }),
  'Valibot, async': v.objectAsync({
    sku: v.pipeAsync(v.string(), v.checkAsync(isKnown, 'is unknown'), v.transform(upper)),
    price: valibotPrice,
  }),
  'a class, async': KnownOrder,
};
const SCHEMAS = {
  zod: z.object({ sku: z.string().transform(upper), price: zodPrice }),
  Valibot: v.object({ sku: v.pipe(v.string(), v.transform(upper)), price: valibotPrice }),
  'a class': Order,
  ...ASYNC,
};

const GOOD = { sku: 'mug', price: { cents: 5 } };
const BAD: any = { sku: 'mug', price: { cents: 'five' } };
const Placed = defineMessage('jobs.{id}.placed', { schema: SCHEMAS.zod });
const Paid = defineMessage('jobs.{order}.paid', { schema: typeOnly<{ by: string }>() });

describe.each(Object.entries(SCHEMAS))('a contract with %s', (_, schema) => {
  const Contract = defineMessage('jobs.{id}.placed', { schema });

  it('carries the input, and gives the output to the handler and its key functions', async () => {
    const nats = await startNats();
    const seen: unknown[] = [];
    const key = (name: string) => (order: Order, ctx: any) => {
      seen.push([name, order.sku, ctx.params.id]);
      return order.sku;
    };
    const options = { ordered: { key: key('ordered') }, idempotency: { key: key('idempotency') } };
    const { publisher } = await startApp(nats, { controllers: [typedHandler(Contract, options, key('handler'))] });

    await publisher.publish(Contract.subject({ id: 7 }), GOOD);

    await until(() => seen.length === 3);
    expect(seen).toEqual(['ordered', 'idempotency', 'handler'].map((name) => [name, 'MUG', '7']));
    expect((await nats.jsm.streams.getMessage('JOBS', { seq: 1 }))!.json()).toEqual(GOOD);
  });

  it('names the invalid field in every way of sending, and sends nothing', async () => {
    const nats = await startNats();
    const { publisher, client } = await startWithClient(nats);
    const subject = Contract.subject({ id: 7 });

    const errors = await Promise.all(
      [
        publisher.publish(subject, BAD),
        publisher.publishMany([GOOD, BAD].map((data) => ({ subject, data }))),
        firstValueFrom(client.emit(subject, new NatsRecord(BAD, { Tenant: 'acme' }))),
        firstValueFrom(client.send(subject, BAD)),
      ].map(failureOf),
    );

    expect(errors.map((error) => error.constructor)).toEqual([PublishError, PublishError, PublishError, RequestError]);
    for (const error of errors) {
      expect(error).toMatchObject({ code: 'invalid', message: expect.stringMatching(/7.placed.*price\.cents: /) });
    }
    expect((await nats.jsm.streams.info('JOBS')).state.messages).toBe(0);
  });

  it("dead-letters another client's invalid payloads at once, before the key function", async () => {
    const nats = await startNats();
    const seen: unknown[] = [];
    const note = (order: Order) => String(seen.push(order));
    await publishAll(nats, 'jobs.7.placed', [BAD, null, 'text', [GOOD]]);

    const app = await startApp(nats, { controllers: [typedHandler(Contract, { idempotency: { key: note } }, note)] });

    const letters = await deadLetters(app, 4);
    expect(letters.map(({ reason }) => reason)).toEqual(Array(4).fill('invalid'));
    expect(letters.find(({ sequence }) => sequence === 1)!.error.message).toMatch(/price\.cents: /);
    expect(seen).toEqual([]);
  });
});

it.each(Object.entries(ASYNC))('waits for the verdict of %s', async (_, schema) => {
  const Contract = defineMessage('jobs.placed', { schema });
  const { publisher } = await startApp(await startNats());

  await expect(publisher.publish(Contract.subject(), { ...GOOD, sku: 'gone' })).rejects.toThrow('sku: is unknown');
});

it("gives an instance of a class schema, which the application's own ValidationPipe leaves alone", async () => {
  const Contract = defineMessage('jobs.placed', { schema: Order });
  const seen: Order[] = [];
  const { publisher } = await startApp(await startNats(), {
    providers: [{ provide: APP_PIPE, useValue: new ValidationPipe({ whitelist: true, transform: true }) }],
    controllers: [typedHandler(Contract, {}, (order) => seen.push(order))],
  });

  await publisher.publish(Contract.subject(), GOOD);

  const order = await until(() => seen[0]);
  expect([order.constructor, order.price.constructor]).toEqual([Order, Price]);
});

it('does not let a class without validation decorators accept everything', async () => {
  const Contract = defineMessage('jobs.placed', { schema: class Bare {} });
  const { publisher } = await startApp(await startNats());

  await expect(publisher.publish(Contract.subject(), GOOD)).rejects.toThrow(
    'its class has no class-validator decorator',
  );
});

it('retries when the schema itself fails, and runs a refinement once for each check', async () => {
  const nats = await startNats();
  let checks = 0;
  const lookUp = async () => ++checks > 2 || Promise.reject(new Error('The catalogue is down'));
  const Contract = defineMessage('jobs.placed', { schema: z.object({}).refine(lookUp) });
  const attempts: number[] = [];
  await publishAll(nats, 'jobs.placed', [{}]);

  await startApp(nats, {
    controllers: [typedHandler(Contract, { retry: { backoff: [1] } }, (_, ctx) => attempts.push(ctx.attempt))],
  });

  await until(() => attempts.length > 0);
  expect([attempts, checks]).toEqual([[3], 3]);
});

it('replays nothing when a handler adopts a contract', async () => {
  const nats = await startNats();
  const before = await startApp(nats, { controllers: [handler('jobs.*.placed', {}, () => {})] });
  await before.publisher.publish('jobs.1.placed', GOOD);
  await allSettled(nats);
  await before.app.close();
  const ids: string[] = [];

  const { publisher } = await startApp(nats, {
    controllers: [typedHandler(Placed, { concurrency: 1 }, (_, ctx) => ids.push(ctx.params.id))],
  });
  await publisher.publish(Placed.subject({ id: 2 }), GOOD);

  await until(() => ids.length > 0);
  expect(ids).toEqual(['2']);
});

describe('a handler with `messages`', () => {
  it('checks each message against its own contract, and dead-letters a subject that has none', async () => {
    const seen: unknown[] = [];
    const app = await startApp(await startNats(), {
      controllers: [
        typedHandler('jobs.*.{event}', { messages: [Placed, Paid], concurrency: 1 }, (payload, ctx) =>
          seen.push([ctx.template, ctx.params, ctx.payload === payload && payload, inspect(ctx).includes('card')]),
        ),
      ],
    });

    await app.publisher.publishMany([
      { subject: Placed.subject({ id: 1 }), data: GOOD },
      { subject: Paid.subject({ order: 1 }), data: { by: 'card' } },
      { subject: 'jobs.1.lost', data: GOOD },
    ]);

    const [letter] = await deadLetters(app, 1);
    expect(letter).toMatchObject({ reason: 'invalid', error: { message: expect.stringContaining('jobs.1.lost') } });
    expect(seen).toEqual([
      [Placed.template, { id: '1', event: 'placed' }, { ...GOOD, sku: 'MUG' }, false],
      [Paid.template, { order: '1', event: 'paid' }, { by: 'card' }, false],
    ]);
  });

  const Other = defineMessage('jobs.{id}.{event}', { schema: typeOnly() });

  it.each([
    ['jobs.>', [], /`messages` must list a contract/],
    ['jobs.>', [Placed, undefined], /`messages\[1\]` must be a contract/],
    ['jobs.*.paid', [Placed], /jobs.\{id\}.placed, which the subject jobs.\*.paid never matches/],
    ['jobs.>', [Other, Placed], /List the narrower one first/],
    ['jobs.*.{id}', [Placed], /\{id\} is another token/],
  ])('fails the start for %s with %p', async (subject, messages, problem) => {
    const started = startApp(await startNats(), { controllers: [typedHandler(subject, { messages }, () => {})] });

    const { message } = await failureOf(started);
    expect(message).toMatch(/^TypedController.handle: /);
    expect(message).toMatch(problem);
  });
});

it('keeps an invalid message out of its batch, and gives a batch that runs again unchanged payloads', async () => {
  const nats = await startNats();
  await publishAll(nats, 'jobs.7.placed', [GOOD, BAD, GOOD]);
  const calls: string[][] = [];
  const store = (orders: Order[], batch: any) => {
    calls.push(orders.map(({ sku }, index) => `${sku} ${batch.messages[index].template}`));
    for (const order of orders) order.sku = 'changed';
    if (orders.length > 1) throw new Error('Too many');
  };

  const app = await startApp(nats, { controllers: [typedHandler(Placed, { batch: { size: 2, wait: '5s' } }, store)] });

  await allSettled(nats);
  const one = `MUG ${Placed.template}`;
  expect(calls).toEqual([[one, one], [one], [one]]);
  expect(await deadLetters(app, 1)).toMatchObject([{ reason: 'invalid', sequence: 2 }]);
});

it('checks a redriven dead letter against the corrected contract', async () => {
  const nats = await startNats();
  await publishAll(nats, 'jobs.7.placed', [BAD]);
  const strict = await startApp(nats, { controllers: [typedHandler(Placed, {}, () => {})] });
  const [letter] = await deadLetters(strict, 1);
  await strict.app.close();
  const schema = z.object({ price: z.object({ cents: z.literal('five').transform(() => 5) }) });
  const seen: unknown[] = [];
  const { admin } = await startApp(nats, {
    controllers: [typedHandler(defineMessage(Placed.template, { schema }), {}, (order) => seen.push(order))],
  });

  await admin.redrive({ ids: [letter!.id] });

  expect(await until(() => seen[0])).toEqual({ price: { cents: 5 } });
});

it("works in Nest's own decorators", async () => {
  const Quote = defineMessage('rpc.{shop}.quote', { schema: SCHEMAS.zod });
  const seen: unknown[] = [];
  @Controller()
  class Events {
    @EventPattern(Placed)
    placed(@Payload() order: unknown) {
      seen.push(order);
    }
  }
  const { client } = await startWithClient(await startNats(), {
    eventPatterns: true,
    controllers: [Events, replier(Quote, (order, ctx) => [ctx.getSubject(), order.sku])],
  });

  client.emit(Placed.subject({ id: 7 }), GOOD);

  expect(await until(() => seen[0])).toMatchObject({ sku: 'MUG' });
  expect(await replies(client, Quote.subject({ shop: 'oslo' }), GOOD)).toEqual([['rpc.oslo.quote', 'MUG']]);
  await expect(replies(client, 'rpc.oslo.quote', BAD)).rejects.toEqual({
    status: 'error',
    message: expect.stringMatching(/price\.cents: /),
  });
});

it('says what to pass instead of the contract itself', async () => {
  const { publisher, client } = await startWithClient(await startNats());

  const sent = [
    publisher.publish(Placed as any, GOOD),
    firstValueFrom(client.emit(Placed, GOOD)),
    replies(client, Placed),
  ];

  for (const error of await Promise.all(sent.map(failureOf))) expect(error.message).toMatch(/its subject\(\) method/);
});
