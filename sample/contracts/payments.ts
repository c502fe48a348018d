import { defineMessage } from 'nest-jetstream/contracts';
import { z } from 'zod';

export const ChargeCard = defineMessage('payments.{orderId}.charge', {
  schema: z.object({ cents: z.int().positive() }),
  description: 'Takes the payment for an order. The reply is CardCharged or CardDeclined.',
});

export const RefundCard = defineMessage('payments.{orderId}.refund', {
  schema: z.object({}),
  description: 'Undoes a ChargeCard that succeeded. The reply is CardRefunded.',
});
