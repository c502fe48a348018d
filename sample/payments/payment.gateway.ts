import { Injectable } from '@nestjs/common';
import { NonRetryableError, RetryAfter } from 'nest-jetstream';

export interface Transfer {
  /** The provider moves money once for each key, and repeats its first answer after that. */
  idempotencyKey: string;
  orderId: string;
  cents: number;
}

/** The client of the payment provider's HTTP API. A test overrides this provider. */
@Injectable()
export class PaymentGateway {
  private readonly url = process.env.PROVIDER_URL ?? 'http://127.0.0.1:8080';

  /** A declined card is an answer and not an error, so it is not retried and does not open the circuit breaker. */
  async charge(transfer: Transfer, signal: AbortSignal): Promise<'charged' | 'declined'> {
    const response = await this.post('charges', transfer, signal);
    if (response.status === 402) return 'declined';
    throwIfFailed(response);
    return 'charged';
  }

  async refund(transfer: Transfer, signal: AbortSignal): Promise<'refunded'> {
    throwIfFailed(await this.post('refunds', transfer, signal));
    return 'refunded';
  }

  private async post(path: string, { idempotencyKey, ...body }: Transfer, signal: AbortSignal): Promise<Response> {
    const headers = { 'content-type': 'application/json', 'idempotency-key': idempotencyKey };
    const response = await fetch(`${this.url}/${path}`, {
      method: 'POST',
      headers,
      body: JSON.stringify(body),
      // After a redirect, the POST would become a GET, whose 200 is no payment.
      redirect: 'error',
      signal,
    });
    await response.body?.cancel();
    return response;
  }
}

function throwIfFailed({ ok, status }: Response): void {
  if (ok) return;
  const message = `The payment provider answered ${status}`;
  // A request that the provider rejects is no outage, so it must not open the circuit breaker for all orders.
  if (status === 400 || status === 422) throw new NonRetryableError(message);
  throw status === 429 ? new RetryAfter('1m', { cause: new Error(message) }) : new Error(message);
}
