import { defineMessage } from 'nest-jetstream/contracts';
import { z } from 'zod';

export const ReserveStock = defineMessage('stock.{orderId}.reserve', {
  schema: z.object({ sku: z.string(), units: z.int().positive() }),
  description: 'Holds units for an order. The reply is StockReserved or StockSoldOut.',
});

export const ReleaseStock = defineMessage('stock.{orderId}.release', {
  schema: z.object({}),
  description: 'Undoes ReserveStock, even if that has not arrived yet. There is no reply.',
});

export const ShipOrder = defineMessage('stock.{orderId}.ship', {
  schema: z.object({}),
  description: 'Ships the units that are held. The reply is OrderShipped.',
});
