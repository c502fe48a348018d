import { defineMessage } from 'nest-jetstream/contracts';
import { z } from 'zod';

const schema = z.object({ cents: z.int().positive() });

export const ChargeCard = defineMessage('payments.{orderId}.charge', {
  schema,
  description: 'Takes the payment for an order. The reply is CardCharged or CardDeclined.',
});

export const RefundCard = defineMessage('payments.{orderId}.refund', {
  schema,
  description: 'Undoes a ChargeCard that succeeded. The reply is CardRefunded.',
});
