import { Controller, StandardSchemaValidationPipe, UsePipes } from '@nestjs/common';
import { Payload, RpcException } from '@nestjs/microservices';
import { JetStreamHandler } from 'nest-jetstream';
import { z } from 'zod';
import { deliverOne } from '../nest/one-message';

const schema = z.object({ total: z.coerce.number(), lines: z.array(z.object({ sku: z.string() })) });

function validatedBy(pipe: StandardSchemaValidationPipe) {
  const orders: unknown[] = [];
  @Controller()
  class OrdersController {
    @JetStreamHandler('jobs.run')
    @UsePipes(pipe)
    place(@Payload({ schema }) order: unknown) {
      orders.push(order);
    }
  }
  return { orders, controllers: [OrdersController] };
}

describe('a Standard Schema', () => {
  it('passes its output to the handler', async () => {
    const { orders, controllers } = validatedBy(new StandardSchemaValidationPipe());

    await deliverOne({ controllers }, { total: '5', lines: [] });

    expect(orders).toEqual([{ total: 5, lines: [] }]);
  });

  it.each([
    ['BadRequestException', {}],
    ['an RpcException of the issues', { exceptionFactory: (issues: object) => new RpcException(issues) }],
  ])('makes a dead letter that names each failing field when its pipe throws %s', async (_, options) => {
    const { orders, controllers } = validatedBy(new StandardSchemaValidationPipe(options));

    const { letters } = await deliverOne({ controllers }, { total: 'five', lines: [{ sku: 7 }] });

    expect(letters).toMatchObject([{ reason: 'invalid', attempts: 1 }]);
    expect(letters[0]!.error.message).toMatch(/total: .*expected number.*; lines\.0\.sku: .*expected string/);
    expect(orders).toEqual([]);
  });
});
