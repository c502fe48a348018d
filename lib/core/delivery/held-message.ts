import type { Feed, Message, StoredMessage } from '../../broker/broker.js';
import { MESSAGE_ID, type MessageHeaders } from '../../broker/headers.js';
import { DELAYED_ID } from '../../broker/timing-headers.js';
import type { AsyncContext } from '../../util/async-context.js';
import type { SubjectPattern } from '../../util/subject.js';
import { type Codec, decodeWith, identifyWith } from './codec.js';
import type { Delivery, Placement } from './delivery.js';
import { DecodeError, decodeJson } from './json.js';

/** The data that the messages of one consumer share. */
export interface Origin {
  readonly consumer: string;
  readonly pattern: SubjectPattern;
  /** With no codec the payload is JSON, and decoding reads neither the subject nor the headers. */
  readonly codec?: Codec | undefined;
  readonly feed: Pick<Feed, 'extend'>;
}

export interface InPlace {
  /** The number of consecutive owners that its partition has lost. Any other redelivery was a handover. */
  readonly lostOwners: number;
  /** True if the message may have an attempt record, whatever its delivery count. */
  readonly hasHistory: boolean;
  /** True if this owner has not tried the message yet. A retry delay from an earlier owner may still be running. */
  readonly isFirstHere: boolean;
}

/** The message of a dead letter that is being redriven. */
export interface Redriven extends StoredMessage {
  /** The number of times that the message has been redriven. */
  readonly generation: number;
}

export function messageId(message: Pick<Delivery, 'headers' | 'stream' | 'sequence' | 'storedAt'>): string {
  const { headers } = message;
  return (
    headers.get(MESSAGE_ID) || headers.get(DELAYED_ID) || `${message.stream}:${message.sequence}:${message.storedAt}`
  );
}

type ConfirmListener = (confirmed: boolean) => void;

const UNDECODED = Symbol('undecoded');

/**
 * A message from its receipt until it is settled. Costly values are computed on first use. The fields belong to the
 * core. A feature keeps its own state for a message in a `MessageState`.
 */
export class HeldMessage implements Delivery {
  /** Set by the attempt history. */
  attempt = 1;
  /** Set by the attempt history if this message may be crashing workers. Its handler then runs no other message. */
  runsAlone = false;
  /** The message's start time. The scheduler sets it while the message has a concurrency slot. */
  startedAt: number | undefined = undefined;
  /** Set if settling would act on another delivery: the stream was recreated, or a cron tick was delivered again. */
  isSuperseded = false;
  /** Set by the epoch step. */
  epoch: number | undefined;
  /** The async context in which a failure is logged. Set on failure, or earlier if it can fail outside its handler. */
  context: AsyncContext | undefined = undefined;
  /** A write that the message's settlement must wait for, but that needs no concurrency slot. It never rejects. */
  lastWrite: Promise<void> | undefined = undefined;
  private unwrapped: Redriven | undefined = undefined;
  private waits = false;
  private confirmListeners: ConfirmListener[] | undefined = undefined;
  private decoded: unknown = UNDECODED;
  private identity: string | DecodeError | undefined = undefined;
  private parsedParams: Record<string, string> | undefined = undefined;
  /** True if this message was aborted itself, rather than through a shared signal. */
  private wasAborted = false;
  private controller: AbortController | undefined = undefined;

  constructor(
    /** The consumer replaces it if the server redelivers the message while it is held. */
    public message: Message,
    private readonly origin: Origin,
    readonly ordering?: Placement,
    /** Set if the message is retried inside the worker. The server's delivery count then misses those retries. */
    readonly inPlace?: InPlace,
  ) {
    this.epoch = message.epoch;
  }

  get isRunning(): boolean {
    return this.startedAt !== undefined;
  }

  /** True while the message has a concurrency slot, but is only waiting for a timer. */
  get isWaiting(): boolean {
    return this.waits;
  }

  /** The message that `message` carries, once `unwrap` has been called. */
  get original(): Redriven | undefined {
    return this.unwrapped;
  }

  /** The callback for the server's confirmation, or `undefined` if nothing listens for it. */
  get onConfirmed(): ConfirmListener | undefined {
    return this.confirmListeners && ((confirmed) => this.confirm(confirmed));
  }

  get generation(): number {
    return this.unwrapped?.generation ?? 0;
  }

  get subject(): string {
    return (this.unwrapped ?? this.message).subject;
  }

  get params(): Readonly<Record<string, string>> {
    return (this.parsedParams ??= this.origin.pattern.params(this.subject));
  }

  get headers(): MessageHeaders {
    return (this.unwrapped ?? this.message).headers;
  }

  get data(): Uint8Array {
    return (this.unwrapped ?? this.message).data;
  }

  get payload(): unknown {
    if (this.decoded === UNDECODED) this.decoded = this.decode();
    return this.decoded;
  }

  get id(): string {
    const identity = this.identify();
    return typeof identity === 'string' ? identity : messageId(this);
  }

  get stream(): string {
    return (this.unwrapped ?? this.message).stream;
  }

  get consumer(): string {
    return this.origin.consumer;
  }

  get sequence(): number {
    return (this.unwrapped ?? this.message).sequence;
  }

  get storedAt(): string {
    return (this.unwrapped ?? this.message).storedAt;
  }

  get deliveryCount(): number {
    return this.message.deliveryCount;
  }

  get signal(): AbortSignal {
    return (this.controller ??= new AbortController()).signal;
  }

  get isAborted(): boolean {
    return this.wasAborted;
  }

  abort(reason: Error): void {
    this.wasAborted = true;
    (this.controller ??= new AbortController()).abort(reason);
  }

  /** Makes this delivery look like the message that it carries. */
  unwrap(original: Redriven): void {
    this.unwrapped = original;
  }

  /** Adds a listener that is called when the server confirms the ack, or when it is clear that it never will. */
  whenConfirmed(listener: ConfirmListener): void {
    (this.confirmListeners ??= []).push(listener);
  }

  /** Calls each listener once, in the order in which they were added. */
  confirm(confirmed: boolean): void {
    const listeners = this.confirmListeners;
    this.confirmListeners = undefined;
    if (listeners) for (const listener of listeners) listener(confirmed);
  }

  /** Marks the message as waiting for a timer, so that the health check does not report it as a long job. */
  beginWait(): void {
    this.waits = true;
  }

  /** Ends any wait, and counts the message's running time from `now`. */
  endWait(now: number): void {
    this.waits = false;
    this.startedAt = now;
  }

  /**
   * Makes `signal` the signal of a call that several messages share. With no controller, the message gets a new signal.
   */
  shareSignal(controller: AbortController | undefined): void {
    this.controller = controller;
  }

  /** Makes the next read decode the payload again, because a handler may have changed it. */
  forgetPayload(): void {
    this.decoded = UNDECODED;
  }

  extend(): void {
    this.origin.feed.extend(this.message);
  }

  private decode(): unknown {
    const { codec } = this.origin;
    if (!codec) return decodeJson(this.data);
    // The decoding fails if the id is unreadable. With a fallback id, a duplicate would pass `idempotency` and the
    // inbox.
    const identity = this.identify();
    if (identity instanceof DecodeError) throw identity;
    return decodeWith(codec, this);
  }

  private identify(): string | DecodeError | undefined {
    const { codec } = this.origin;
    return codec?.identify ? (this.identity ??= identifyWith(codec, this)) : undefined;
  }
}
