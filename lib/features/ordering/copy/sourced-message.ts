import type { Message } from '../../../broker/broker.js';
import type { MessageHeaders } from '../../../broker/headers.js';
import { originalSubject } from '../layout.js';

/** A message of the partition stream, presented as the original message of the user's stream. */
export class SourcedMessage implements Message {
  readonly subject: string;
  readonly deliveryCount: number;
  readonly deliverySequence: number;
  readonly time: number;
  readonly size: number;

  constructor(
    private readonly copy: Message,
    readonly stream: string,
  ) {
    this.subject = originalSubject(copy.subject);
    this.deliveryCount = copy.deliveryCount;
    this.deliverySequence = copy.deliverySequence;
    this.time = copy.time;
    this.size = copy.size;
  }

  get sequence(): number {
    return this.copy.originSequence ?? originSequence(this.headers);
  }

  /** When the copy was stored. The server does not pass on the time of the original. */
  get storedAt(): string {
    return this.copy.storedAt;
  }

  get headers(): MessageHeaders {
    return this.copy.headers;
  }

  get data(): Uint8Array {
    return this.copy.data;
  }
}

export function originSequence(headers: MessageHeaders): number {
  return Number(headers.values('Nats-Stream-Source').at(-1)?.split(' ')[1] ?? 0);
}
