import {
  BadRequestException,
  Controller,
  createParamDecorator,
  type ExecutionContext,
  ForbiddenException,
  ParseArrayPipe,
  ParseIntPipe,
  SetMetadata,
  UnauthorizedException,
  UseGuards,
  UseInterceptors,
  UsePipes,
  ValidationPipe,
} from '@nestjs/common';
import { Reflector } from '@nestjs/core';
import { Payload, RpcException } from '@nestjs/microservices';
import { Type } from 'class-transformer';
import { IsInt, ValidateNested } from 'class-validator';
import { JetStreamContext, JetStreamHandler, NonRetryableError } from 'nest-jetstream';
import { allSettled, publishAll, startApp } from '../support/app';
import { startNats } from '../support/nats-server';
import { ACKED, decline, DECLINED, decorated, deliverOne } from './one-message';

const guardedBy = (canActivate: (context: ExecutionContext) => boolean | Promise<boolean>) =>
  UseGuards({ canActivate });

describe('a guard', () => {
  it('sees the payload, the context and the metadata on either side of the handler decorator', async () => {
    let seen: unknown;
    const guard = guardedBy((context) => {
      const rpc = context.switchToRpc();
      seen = {
        type: context.getType(),
        method: context.getHandler().name,
        data: rpc.getData(),
        isOurs: rpc.getContext() instanceof JetStreamContext,
        metadata: ['above', 'below'].map((key) => new Reflector().get(key, context.getHandler())),
      };
      return true;
    });

    const result = await deliverOne(
      decorated({ above: [SetMetadata('above', 1)], below: [guard, SetMetadata('below', 2)] }),
      { n: 7 },
    );

    expect(result).toEqual(ACKED);
    expect(seen).toEqual({ type: 'rpc', method: 'handle', data: { n: 7 }, isOurs: true, metadata: [1, 2] });
  });

  it.each([
    ['returns false', () => false, 'refused', 'Forbidden resource'],
    ['resolves to false', async () => false, 'refused', 'Forbidden resource'],
    ['throws ForbiddenException', () => Promise.reject(new ForbiddenException('no')), 'refused', 'no'],
    ['throws UnauthorizedException', () => Promise.reject(new UnauthorizedException('who')), 'refused', 'who'],
    ['throws NonRetryableError', () => Promise.reject(new NonRetryableError('never')), 'non-retryable', 'never'],
  ])('makes a dead letter at once when it %s', async (_, canActivate, reason, message) => {
    expect(await deliverOne(decorated({ above: [guardedBy(canActivate)] }))).toMatchObject({
      attempts: [],
      letters: [{ reason, attempts: 1, error: { message } }],
    });
  });

  it('is retried when it fails at its own job', async () => {
    expect(await deliverOne(decorated({ onClass: [guardedBy(decline)] }))).toMatchObject({
      attempts: [],
      letters: [{ reason: 'exhausted', attempts: 2, error: DECLINED }],
    });
  });
});

describe('a pipe', () => {
  class Order {
    @IsInt()
    total!: number;
  }

  function validatedBy(pipe: ValidationPipe) {
    const orders: unknown[] = [];
    @Controller()
    class OrdersController {
      @JetStreamHandler('jobs.run')
      @UsePipes(pipe)
      place(@Payload() order: Order) {
        orders.push(order);
      }
    }
    return { orders, controllers: [OrdersController] };
  }

  it("turns the payload into the parameter's class", async () => {
    const { orders, controllers } = validatedBy(new ValidationPipe({ transform: true }));

    await deliverOne({ controllers }, { total: 5 });

    expect(orders).toStrictEqual([Object.assign(new Order(), { total: 5 })]);
  });

  it.each([
    ['BadRequestException', {}],
    ['UnprocessableEntityException', { errorHttpStatusCode: 422 }],
    ['an RpcException of the errors', { exceptionFactory: (errors: object) => new RpcException(errors) }],
  ])('makes a dead letter that names the invalid field when it throws %s', async (_, options) => {
    const { orders, controllers } = validatedBy(new ValidationPipe(options));

    const { letters } = await deliverOne({ controllers }, { total: 'five' });

    expect(letters).toMatchObject([
      { reason: 'invalid', attempts: 1, error: { message: expect.stringContaining('total') } },
    ]);
    expect(orders).toEqual([]);
  });

  class Basket {
    @ValidateNested({ each: true })
    @Type(() => Order)
    orders!: Order[];
  }

  it.each([
    ['a list of messages', {}],
    ['messages by field', { errorFormat: 'grouped' as const }],
    ['an RpcException of the errors', { exceptionFactory: (errors: object) => new RpcException(errors) }],
    [
      '`errors` beside a message',
      { exceptionFactory: (errors: object) => new BadRequestException({ message: 'No', errors }) },
    ],
  ])('names a nested field, and not its value, when it reports %s', async (_, options) => {
    const pipes = [new ValidationPipe({ ...options, expectedType: Basket })];

    const { letters } = await deliverOne(decorated({ pipes }), { orders: [{ total: 1 }, { total: 'secret' }] });

    expect(letters).toMatchObject([{ reason: 'invalid' }]);
    expect(letters[0]!.error.message).toMatch(/orders\.1\.total.* must be an integer/);
    expect(letters[0]!.error.message).not.toContain('secret');
  });

  it('makes a dead letter of only the invalid item of a batch', async () => {
    const stored: Order[] = [];
    @Controller()
    class OrdersController {
      @JetStreamHandler('jobs.run', { batch: { size: 5, wait: '10s' } })
      store(@Payload(new ParseArrayPipe({ items: Order })) orders: Order[]) {
        stored.push(...orders);
      }
    }
    const nats = await startNats();
    const { admin } = await startApp(nats, { controllers: [OrdersController] });

    await publishAll(
      nats,
      'jobs.run',
      [1, 2, 'three', 4, 5].map((total) => ({ total })),
    );

    await allSettled(nats);
    expect(stored).toStrictEqual([1, 2, 4, 5].map((total) => Object.assign(new Order(), { total })));
    expect(await admin.listDeadLetters()).toMatchObject([
      { sequence: 3, reason: 'invalid', attempts: 1, error: { message: expect.stringContaining('total') } },
    ]);
  });

  it('rejects a payload from behind an interceptor too', async () => {
    const above = [UseInterceptors({ intercept: (_, next) => next.handle() })];

    expect(await deliverOne(decorated({ above, pipes: [new ParseIntPipe()] }), 'five')).toMatchObject({
      attempts: [],
      letters: [{ reason: 'invalid', attempts: 1 }],
    });
  });

  it('is retried when it fails at its own job', async () => {
    expect(await deliverOne(decorated({ pipes: [{ transform: decline }] }))).toMatchObject({
      attempts: [],
      letters: [{ reason: 'exhausted', attempts: 2, error: DECLINED }],
    });
  });
});

describe.each([
  ['alone', []],
  ['behind an interceptor', [UseInterceptors({ intercept: (_, next) => next.handle() })]],
])("a guard's or a pipe's exception from the method itself, %s", (_, above) => {
  it.each([
    [
      'thrown',
      () => {
        throw new BadRequestException('the bank said no');
      },
    ],
    ['rejected with', () => Promise.reject(new ForbiddenException('the bank said no'))],
  ])('is retried when it is %s', async (_, run) => {
    expect(await deliverOne(decorated({ above }, run))).toMatchObject({
      attempts: [1, 2],
      letters: [{ reason: 'exhausted', error: { message: 'the bank said no' } }],
    });
  });
});

describe('a custom parameter decorator on a method without pipes', () => {
  function controllerWith(factory: (field: string, context: ExecutionContext) => unknown, seen: unknown[]) {
    const Field = createParamDecorator(factory);

    @Controller()
    class JobsController {
      @JetStreamHandler('jobs.run')
      handle(@Field('a') a: unknown, unused: unknown, @Payload('b') b: unknown) {
        seen.push(a, unused, b);
      }
    }
    return { controllers: [JobsController] };
  }

  it('gives the method the value of its promise', async () => {
    const seen: unknown[] = [];
    const app = controllerWith(async (field, context) => context.switchToRpc().getData()[field], seen);

    await deliverOne(app, { a: 1, b: 2 });

    expect(seen).toEqual([1, undefined, 2]);
  });

  it.each([decline, async () => decline()])('fails the attempt with its error', async (factory) => {
    const seen: unknown[] = [];

    const { letters } = await deliverOne(controllerWith(factory, seen));

    expect([seen, letters]).toMatchObject([[], [{ reason: 'exhausted', error: DECLINED }]]);
  });
});
