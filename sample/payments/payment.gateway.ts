import { Injectable } from '@nestjs/common';
import { RetryAfter } from 'nest-jetstream';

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
      signal,
    });
    await response.body?.cancel();
    return response;
  }
}

function throwIfFailed({ ok, status }: Response): void {
  if (ok) return;
  const error = new Error(`The payment provider answered ${status}`);
  throw status === 429 ? new RetryAfter('1m', { cause: error }) : error;
}
