import type { Broker, StoredMessage, StreamState } from '../../broker/broker.js';
import { CorruptRecord } from '../../broker/corrupt-record.js';
import type { DeadLetterReason, Delivery } from '../../core/delivery/delivery.js';
import type { OwnStreamUse } from '../../core/needs/own-stream-needs.js';
import type { DeadLetterLimits } from './options.js';
import { deadLetterStream, deadLetterSubjectPrefix } from '../../core/topology/names.js';
import { isAtLeast } from '../../core/topology/server-version.js';
import type { Clock } from '../../util/clock.js';
import { toMillis, toNanos } from '../../util/duration.js';
import type { StoredError } from '../../util/error-text.js';
import * as shape from '../../util/shape.js';
import { digest } from '../../util/text.js';
import { describeWithin, type GivenUp, type Position, STORED_ERROR } from '../../core/retries/attempt-store.js';
import { MessageStore, type LetterKind } from './message-store.js';
import { MessageWriter } from './message-writer.js';
import { HEAD_FIELDS, type Head, headOf, keyOf, letterId, type Original } from './letter-format.js';

/** The size of a head whose error has the full 16 KB. */
const LARGEST_HEAD = 20 * 1024;

export type Failed = Position & Original & Pick<Delivery, 'attempt'>;

export interface Failure {
  reason: DeadLetterReason;
  error: StoredError;
  attempts: number;
  failedAt: string;
}

/** The shape leaves out `reason`, because a user's interceptor can return any value. */
export const FAILURE_FIELDS = { error: STORED_ERROR, attempts: shape.count, failedAt: shape.date };

const DEAD_LETTER: LetterKind = {
  name: 'dead letter',
  shape: shape.object({ ...HEAD_FIELDS, ...FAILURE_FIELDS }),
  advice: (id) => `It cannot be listed or redriven. Remove it with \`nest-jetstream dlq discard ${id}\`.`,
};

/** The service's dead letters, at the address `<consumer>.<key>`. */
export class DeadLetterStore {
  readonly box: MessageStore<Head & Failure>;
  private readonly writer: MessageWriter<Head & Failure>;

  constructor(
    private readonly broker: Broker,
    private readonly clock: Clock,
    service: string,
  ) {
    this.box = new MessageStore(broker, deadLetterStream(service), deadLetterSubjectPrefix(service), DEAD_LETTER);
    this.writer = new MessageWriter(broker, this.box);
  }

  /** `consumer` can be any of the service's consumers. It is used for an example subject. */
  use(consumer: string, limits: DeadLetterLimits | undefined): OwnStreamUse {
    return {
      stream: this.box.stream,
      purpose: 'dead letters',
      access: { worker: ['write', 'read', 'delete'], operator: ['inspect', 'read', 'delete'] },
      probes: [this.box.subject(`${consumer}.0`)],
      limits: limits && toLimits(limits),
    };
  }

  /** Returns the stream's state, and a problem if it is full. */
  async status(): Promise<{ state?: StreamState; problems: string[] }> {
    const stream = await this.broker.stream(this.box.stream.name);
    if (!stream) return { problems: [] };
    const { messages, bytes, config } = stream;
    // The stream counts as full when a dead letter of the average size would not fit.
    const isFull =
      (config.max_msgs > 0 && messages >= config.max_msgs) ||
      (config.max_bytes > 0 && bytes + bytes / messages > config.max_bytes);
    const fix = 'Redrive or discard some, or raise the limits in `deadLetters`.';
    return {
      state: stream,
      problems: isFull ? [`The dead letters are at their limit, so messages that fail stay unsettled. ${fix}`] : [],
    };
  }

  describe(reason: DeadLetterReason, error: Error, attempts: number): Failure {
    const failedAt = new Date(this.clock.now()).toISOString();
    return { reason, error: describeWithin(this.broker.maxPayload, error), attempts, failedAt };
  }

  /** Stores the dead letter and returns its id, or `undefined` if it is already stored or was stored recently. */
  async add(failed: Failed, reason: DeadLetterReason, error: Error, givenUp?: GivenUp): Promise<string | undefined> {
    const head = { ...headOf(failed), ...this.describe(reason, error, failed.attempt) };
    head.failedAt = givenUp?.at ?? head.failedAt;
    // An older cluster gets no id. It remembers the id of a refused write, and would drop the retry once it has room.
    const version = givenUp?.id && (await this.broker.versionOf(this.box.stream.name));
    const id = version && isAtLeast(version, '2.14') ? givenUp?.id : undefined;
    // A split dead letter gets no id. If it were dropped as a duplicate, nothing would ever remove its parts.
    const letter = await this.writer.add(`${head.consumer}.${keyOf(head)}`, head, failed, { whole: id });
    return letter && letterId(letter);
  }

  /** Stores the bytes of a corrupt message where operators can see and remove them. Returns the error to report. */
  async keepCorrupt(consumer: string, message: StoredMessage): Promise<CorruptRecord> {
    const address = `${consumer}.${digest(32, message.stream, message.storedAt)}`;
    const { sequence } = await this.box.stream.use(() => this.broker.publish(this.box.subject(address), message.data));
    const kept = `Its bytes are kept at sequence ${sequence} of ${this.box.stream.name}`;
    const advice = `Its message cannot run. ${kept}: \`nest-jetstream dlq list\` says how to remove them.`;
    return new CorruptRecord('redriven dead letter', message.stream, message.sequence, advice);
  }

  /**
   * Removes the dead letter of that message and generation, if it is the one that was written at `failedAt`.
   * `messageBytes` is the size of the original message.
   */
  async removeIfStill(head: Head, failedAt: string, messageBytes: number): Promise<void> {
    const letter = await this.box.after(`${head.consumer}.${keyOf(head)}`, 0, messageBytes + LARGEST_HEAD);
    if (letter?.head.failedAt === failedAt) await this.box.remove(letter);
  }
}

function toLimits({ maxAge = 0, maxBytes = -1, maxMessages = -1 }: DeadLetterLimits): OwnStreamUse['limits'] {
  const sizeOption = '`deadLetters.maxBytes`';
  return { max_age: toNanos(toMillis(maxAge)), max_bytes: maxBytes, max_msgs: maxMessages, sizeOption };
}
