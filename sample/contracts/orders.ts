// All that can happen to an order. The subjects share one prefix, so that one ordered handler receives them all.
import { defineMessage } from 'nest-jetstream/contracts';
import { z } from 'zod';

// The subject says it all, because the order service has the rest in its table.
const schema = z.object({});

export const OrderPlaced = defineMessage('orders.{orderId}.placed', { schema });

// The replies of the stock service.
export const StockReserved = defineMessage('orders.{orderId}.reserved', { schema });
export const StockSoldOut = defineMessage('orders.{orderId}.sold-out', { schema });
export const OrderShipped = defineMessage('orders.{orderId}.shipped', { schema });

// The replies of the payment service.
export const CardCharged = defineMessage('orders.{orderId}.charged', { schema });
export const CardDeclined = defineMessage('orders.{orderId}.declined', { schema });
export const CardRefunded = defineMessage('orders.{orderId}.refunded', { schema });

// Each step has a timer of its own, so that a stale timer of one step cannot end the next step.
export const StockTimedOut = defineMessage('orders.{orderId}.stock-timed-out', { schema });
export const PaymentTimedOut = defineMessage('orders.{orderId}.payment-timed-out', { schema });

export const ORDER_EVENTS = [
  OrderPlaced,
  StockReserved,
  StockSoldOut,
  OrderShipped,
  CardCharged,
  CardDeclined,
  CardRefunded,
  StockTimedOut,
  PaymentTimedOut,
];

export const OverdueOrders = defineMessage('reports.overdue-orders', {
  schema: z.object({ orders: z.array(z.object({ orderId: z.string(), state: z.string() })) }),
  description: 'The oldest orders that should have finished, and need a person.',
});
