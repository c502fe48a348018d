const { IsInt, IsString } = require('class-validator');
const { defineMessage, typeOnly } = require('nest-jetstream/contracts');
const { z } = require('zod');

class Order {}
for (const field of ['id', 'total']) IsInt()(Order.prototype, field);
for (const field of ['customer', 'currency', 'note']) IsString()(Order.prototype, field);
IsInt({ each: true })(Order.prototype, 'items');

const [int, text] = [z.int(), z.string()];
const zodOrder = z.object({ id: int, total: int, customer: text, currency: text, note: text, items: z.array(int) });

/** Contracts for the benchmarks' order, by their kind of schema. */
module.exports = {
  typeOnly: defineMessage('bench.{kind}', { schema: typeOnly() }),
  zod: defineMessage('bench.{kind}', { schema: zodOrder }),
  'class-validator': defineMessage('bench.{kind}', { schema: Order }),
};
