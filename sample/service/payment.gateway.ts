import { Injectable } from '@nestjs/common';
import { NonRetryableError } from 'nest-jetstream';

/** The client of a payment provider's HTTP API. A test overrides this provider. */
@Injectable()
export class PaymentGateway {
  private readonly url = process.env.PAYMENTS_URL ?? 'http://127.0.0.1:8080';

  async charge(orderId: string, cents: number, signal?: AbortSignal): Promise<void> {
    const response = await fetch(`${this.url}/charges`, {
      method: 'POST',
      headers: { 'content-type': 'application/json' },
      body: JSON.stringify({ orderId, cents }),
      signal,
    });
    if (response.status === 402) throw new NonRetryableError(`The card of order ${orderId} was declined`);
    if (!response.ok) throw new Error(`The payment provider answered ${response.status} for order ${orderId}`);
  }
}
