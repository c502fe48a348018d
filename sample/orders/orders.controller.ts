import {
  BadRequestException,
  Body,
  ConflictException,
  Controller,
  Get,
  HttpCode,
  NotFoundException,
  Param,
  Post,
} from '@nestjs/common';
import { Outbox } from 'nest-jetstream/sql';
import { z } from 'zod';
import { OrderPlaced } from '../contracts/index.js';
import { Database } from '../shared/database.js';
import { CATALOGUE, type Sku } from './catalogue.js';
import type { Order } from './order.js';

// The client chooses the id, so that it can repeat a request safely. The id becomes a token of subjects.
const Id = z.string().regex(/^[\w-]{1,64}$/);
const Checkout = z.object({ id: Id, sku: z.enum(Object.keys(CATALOGUE) as Sku[]), units: z.int().min(1).max(100) });

@Controller('orders')
export class OrdersController {
  constructor(
    private readonly database: Database,
    private readonly outbox: Outbox,
  ) {}

  @Post()
  @HttpCode(202)
  async checkOut(@Body() body: unknown): Promise<Order> {
    const { id, sku, units } = parse(Checkout, body);
    await this.database.transaction(async (tx) => {
      // Of two requests at once, the primary key lets one insert. Only that one starts the saga.
      const { rows } = await tx.query(
        'insert into shop_orders (id, sku, units, cents) values ($1, $2, $3, $4) on conflict do nothing returning id',
        [id, sku, units, units * CATALOGUE[sku].cents],
      );
      if (rows.length > 0) await this.outbox.publish(tx, OrderPlaced.subject({ orderId: id }), {});
    });
    const order = await this.find(id);
    if (order.sku !== sku || order.units !== units) throw new ConflictException(`Order ${id} has other contents`);
    return order;
  }

  @Get(':id')
  async find(@Param('id') id: string): Promise<Order> {
    const { rows } = await this.database.query<Order>('select * from shop_orders where id = $1', [parse(Id, id)]);
    if (!rows[0]) throw new NotFoundException(`There is no order ${id}`);
    return rows[0];
  }
}

function parse<Output>(schema: z.ZodType<Output>, input: unknown): Output {
  const result = schema.safeParse(input);
  if (!result.success) throw new BadRequestException(z.prettifyError(result.error));
  return result.data;
}
