import type { Message } from '../../broker/broker.js';
import { ACK, type Outcome } from '../../core/delivery/delivery.js';
import type { HeldMessage } from '../../core/delivery/held-message.js';
import { isBookkeeping } from '../../core/delivery/server-messages.js';
import { Queue } from '../../util/queue.js';
import type { OrderingContext } from './context.js';
import type { JobRunner, PartitionJob } from './job-runner.js';
import type { KeyCheck } from './key-check.js';
import { type Place, placeOf } from './keys/placement.js';
import type { PartitionLease } from './leases/partition-lease.js';
import type { OrderedRoute } from './options.js';
import type { PartitionQueues } from './partition-queues.js';
import type { Reading } from './reading.js';

export type Arrival = NonNullable<PartitionJob['delivery']> & { readonly sequence: number };

export interface AdmissionParts {
  readonly context: OrderingContext;
  readonly route: OrderedRoute;
  readonly reading: Reading;
  readonly ownership: PartitionLease;
  readonly jobs: JobRunner;
  readonly queues: PartitionQueues;
  readonly keyCheck: KeyCheck | undefined;
  /** Called when a message that had to wait has been admitted. */
  advanced(): void;
  failed(error: unknown): void;
}

/** Puts a partition's messages into their keys' queues, in order, also if a key function has to wait for a schema. */
export class Admissions {
  /** True once a message has passed the barrier and has its content. */
  hasBegun = false;
  /** Added to a message's sequence to give its order. */
  orderOffset = 0;
  /** The first message is being checked, and the others wait for it. */
  private readonly waiting = new Queue<{ readonly delivery: Arrival; readonly message: Message }>();

  constructor(private readonly parts: AdmissionParts) {}

  get first(): Arrival | undefined {
    return this.waiting.peek()?.delivery;
  }

  add(delivery: Arrival): void {
    const { route, reading, keyCheck } = this.parts;
    const message = reading.original(delivery.held.message);
    this.hasBegun = true;
    if (isBookkeeping(message)) return delivery.settle(ACK);
    if (keyCheck) {
      this.waiting.push({ delivery, message });
      if (this.waiting.size === 1) this.admitWaiting(keyCheck).catch((error: unknown) => this.parts.failed(error));
      return;
    }
    const place = placeOf(route, message, () => this.view(message));
    this.admit(delivery, message, place);
  }

  /** Returns the messages that were not admitted. Nothing may be added afterwards. */
  close(): Arrival[] {
    return this.waiting.takeAll().map(({ delivery }) => delivery);
  }

  private async admitWaiting(keyCheck: KeyCheck): Promise<void> {
    while (this.waiting.size > 0) {
      const { delivery, message } = this.waiting.peek()!;
      const checked = await keyCheck.run(() => this.view(message));
      // The partition has stopped, and hands back what `close` returns.
      if (!checked || !this.first) return;
      this.admit(delivery, message, 'kind' in checked ? checked : placeOf(this.parts.route, message, () => checked));
      this.waiting.shift();
      this.parts.advanced();
    }
  }

  private admit(delivery: Arrival, message: Message, place: Place): void {
    if ('kind' in place) return void this.deadLetterUnordered(delivery, this.view(message), place);
    const { queues } = this.parts;
    const order = place.version ?? this.orderOffset + delivery.sequence;
    const { size } = delivery.held.message;
    queues.add(place.key, { message, order, size, delivery, entry: undefined, run: undefined, hasRun: false });
  }

  /** Dead-letters a message that has no key or no version. It has no place in any order, so it blocks no key. */
  private async deadLetterUnordered(
    delivery: Arrival,
    held: HeldMessage,
    outcome: Outcome & { kind: 'terminate' },
  ): Promise<void> {
    const { context, route, ownership } = this.parts;
    try {
      await ownership.retryUntilSuccess(() => context.deadLetters.add(held, outcome.reason, outcome.error));
      delivery.settle(outcome);
      context.workers.reportOutcome(route, held, outcome);
    } catch (error) {
      this.parts.failed(error);
    }
  }

  private view(message: Message): HeldMessage {
    return this.parts.jobs.view({ message, order: 0 });
  }
}
