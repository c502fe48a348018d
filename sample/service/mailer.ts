import { Injectable } from '@nestjs/common';

/** The client of a mail provider's HTTP API. A test overrides this provider. */
@Injectable()
export class Mailer {
  private readonly url = process.env.MAIL_URL ?? 'http://127.0.0.1:8081';

  async send(orderId: string, step: string, signal?: AbortSignal): Promise<void> {
    const response = await fetch(`${this.url}/mails`, {
      method: 'POST',
      headers: { 'content-type': 'application/json' },
      body: JSON.stringify({ orderId, step }),
      signal,
    });
    if (!response.ok) throw new Error(`The mail provider answered ${response.status} for order ${orderId}`);
  }
}
