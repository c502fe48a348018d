import { inspect } from 'node:util';
import type { Delivery } from './delivery.js';
import { printedFields } from './printed-fields.js';

/**
 * The delivery that users' interceptors receive. Only message fields are its own properties, because loggers copy
 * those.
 */
export class DeliveryView implements Delivery {
  readonly subject: string;
  readonly id: string;
  readonly stream: string;
  readonly consumer: string;
  readonly sequence: number;
  readonly attempt: number;
  readonly #held: Delivery;

  constructor(held: Delivery) {
    this.#held = held;
    this.subject = held.subject;
    this.id = held.id;
    this.stream = held.stream;
    this.consumer = held.consumer;
    this.sequence = held.sequence;
    this.attempt = held.attempt;
  }

  get params(): Delivery['params'] {
    return this.#held.params;
  }

  get headers(): Delivery['headers'] {
    return this.#held.headers;
  }

  get data(): Uint8Array {
    return this.#held.data;
  }

  get payload(): unknown {
    return this.#held.payload;
  }

  get storedAt(): string {
    return this.#held.storedAt;
  }

  get deliveryCount(): number {
    return this.#held.deliveryCount;
  }

  get ordering(): Delivery['ordering'] {
    return this.#held.ordering;
  }

  get epoch(): number | undefined {
    return this.#held.epoch;
  }

  get signal(): AbortSignal {
    return this.#held.signal;
  }

  abort(reason: Error): void {
    this.#held.abort(reason);
  }

  extend(): void {
    this.#held.extend();
  }

  toJSON(): Record<string, unknown> {
    return printedFields(this);
  }

  [inspect.custom](): Record<string, unknown> {
    return this.toJSON();
  }
}
