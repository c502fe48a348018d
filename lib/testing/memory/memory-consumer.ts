import type { ConsumerConfig, ConsumerState, Message, NewConsumer } from '../../broker/broker.js';
import { headersFrom } from '../../broker/headers.js';
import { filtersOf } from '../../core/topology/consumers.js';
import type { Clock } from '../../util/clock.js';
import { NANOS_PER_MILLI } from '../../util/duration.js';
import { covers } from '../../util/subject.js';
import { type MemoryMessage, type MemoryStream, sizeOf } from './memory-stream.js';

interface Pending {
  readonly message: MemoryMessage;
  deliveries: number;
  cancelTimer: () => void;
}

/** The server's side of one consumer: its next message, its unsettled messages, and when those are redelivered. */
export class MemoryConsumer {
  config: ConsumerConfig;
  /** The highest sequence that the consumer has delivered or skipped. */
  private cursor: number;
  private lastDelivered: number;
  private deliveries = 0;
  private lastDeliveryAt = 0;
  private lastSettledAt = 0;
  private paused = false;
  private readonly pending = new Map<number, Pending>();
  /** The pending sequences that are due for redelivery, in the order in which they became due. */
  private readonly due = new Set<number>();

  constructor(
    readonly stream: MemoryStream,
    config: NewConsumer,
    private readonly clock: Clock,
    private readonly wake: () => void,
  ) {
    this.config = { ack_wait: 30e9, max_ack_pending: 1000, max_deliver: -1, ...config } as ConsumerConfig;
    this.cursor = startingPoint(stream, this.config);
    this.lastDelivered = this.cursor;
  }

  get name(): string {
    return this.config.durable_name!;
  }

  get state(): ConsumerState {
    const firstPending = this.pending.keys().next().value;
    const settledUpTo = firstPending === undefined ? this.lastDelivered : firstPending - 1;
    return {
      stream: this.stream.config.name,
      name: this.name,
      created: this.stream.created,
      lag: this.stream.all().filter(({ sequence, subject }) => sequence > this.cursor && this.matches(subject)).length,
      unsettled: this.pending.size,
      deliveredUpTo: this.lastDelivered,
      deliveries: this.deliveries,
      now: this.clock.now(),
      lastDeliveryAt: this.lastDeliveryAt,
      lastSettledAt: this.lastSettledAt,
      paused: this.paused,
      isPulled: true,
      config: structuredClone(this.config),
      settledUpTo,
      ackFloor: settledUpTo,
    };
  }

  matches(subject: string): boolean {
    return filtersOf(this.config).some((filter) => covers(filter, subject));
  }

  /** Delivers one message, redeliveries first. */
  next(): Message | undefined {
    if (this.paused) return undefined;
    for (const sequence of this.due) {
      this.due.delete(sequence);
      const pending = this.pending.get(sequence)!;
      if (this.clock.now() < pending.message.expiresAt) return this.deliver(pending);
      this.finish(sequence);
    }
    const limit = this.config.max_ack_pending!;
    while (this.cursor < this.stream.lastSequence && (limit < 0 || this.pending.size < limit)) {
      const message = this.stream.get(++this.cursor);
      if (!message || !this.matches(message.subject)) continue;
      this.lastDelivered = message.sequence;
      return this.deliver(this.track(message, 0));
    }
    return undefined;
  }

  extend(sequence: number): void {
    if (!this.due.has(sequence)) this.retry(sequence, this.config.ack_wait! / NANOS_PER_MILLI);
  }

  retry(sequence: number, delay: number): void {
    const pending = this.pending.get(sequence);
    if (!pending) return;
    pending.cancelTimer();
    const becomeDue = (): void => {
      this.due.add(sequence);
      this.wake();
    };
    if (delay > 0) pending.cancelTimer = this.clock.after(delay, becomeDue);
    else becomeDue();
  }

  finish(sequence: number): void {
    this.lastSettledAt = this.clock.now();
    this.pending.get(sequence)?.cancelTimer();
    this.due.delete(sequence);
    if (this.pending.delete(sequence) && this.stream.config.retention === 'workqueue') this.stream.remove(sequence);
  }

  pause(paused: boolean): void {
    this.paused = paused;
    this.wake();
  }

  reset(sequence = this.state.settledUpTo + 1): void {
    for (const { cancelTimer } of this.pending.values()) cancelTimer();
    this.pending.clear();
    this.due.clear();
    this.cursor = sequence - 1;
    this.lastDelivered = this.cursor;
    this.deliveries = 0;
    this.wake();
  }

  /** Delivers the message again now, even if it was settled. */
  redeliver(message: MemoryMessage): void {
    if (!this.pending.has(message.sequence)) this.track(message, 1);
    this.retry(message.sequence, 0);
  }

  private track(message: MemoryMessage, deliveries: number): Pending {
    const pending = { message, deliveries, cancelTimer: (): void => {} };
    this.pending.set(message.sequence, pending);
    return pending;
  }

  private deliver(pending: Pending): Message {
    const { message } = pending;
    this.extend(message.sequence);
    this.lastDeliveryAt = this.clock.now();
    return {
      ...message,
      // Each delivery gets its own copy of the headers, as it would from a server.
      headers: headersFrom([...message.headers].map(([name, values]) => [name, [...values]])),
      deliveryCount: ++pending.deliveries,
      deliverySequence: ++this.deliveries,
      time: Number(message.storedAt),
      size: sizeOf(message.data, message.headers),
    };
  }
}

function startingPoint(stream: MemoryStream, config: ConsumerConfig): number {
  if (config.deliver_policy === 'new') return stream.lastSequence;
  if (config.deliver_policy === 'by_start_sequence') return config.opt_start_seq! - 1;
  if (config.deliver_policy !== 'by_start_time') return 0;
  const first = stream.all().find(({ storedAtMillis }) => storedAtMillis >= Date.parse(config.opt_start_time!));
  return first ? first.sequence - 1 : stream.lastSequence;
}
