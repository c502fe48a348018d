import type { Feed, Message, StoredMessage } from '../../broker/broker.js';
import { MESSAGE_ID, type MessageHeaders } from '../../broker/headers.js';
import { DELAYED_ID } from '../../broker/timing-headers.js';
import type { AsyncContext } from '../../util/async-context.js';
import type { SubjectPattern } from '../../util/subject.js';
import { type Codec, decodeWith, identifyWith } from './codec.js';
import type { Delivery } from './delivery.js';
import { DecodeError, decodeJson } from './json.js';

/** What the messages of one consumer share. */
export interface Origin {
  readonly consumer: string;
  readonly pattern: SubjectPattern;
  /** Without one it is JSON, for which neither subject nor headers are read. */
  readonly codec?: Codec | undefined;
  readonly feed: Pick<Feed, 'extend'>;
}

export interface InPlace {
  /** How many of its partition's owners in a row were lost. Any other redelivery was a hand-over. */
  readonly lostOwners: number;
  /** It may have an attempt record, whatever its delivery count. */
  readonly hasHistory: boolean;
  /** This owner has not tried it before, so a delay that another began may still be running. */
  readonly isFirstHere: boolean;
}

/** Tells a dead letter that is written again from a new one. */
export interface GivenUp {
  readonly id: string;
  readonly at: string;
}

/** A dead letter's message, on its way to its handler again. */
export interface Redriven extends StoredMessage {
  /** How often it has been redriven. */
  readonly generation: number;
}

export function messageId(message: Pick<Delivery, 'headers' | 'stream' | 'sequence' | 'storedAt'>): string {
  const { headers } = message;
  return (
    headers.get(MESSAGE_ID) || headers.get(DELAYED_ID) || `${message.stream}:${message.sequence}:${message.storedAt}`
  );
}

const UNDECODED = Symbol('undecoded');

/** A message from receipt to settlement. Whatever costs time is made only when asked for. */
export class HeldMessage implements Delivery {
  attempt = 1;
  /** When it took its concurrency slot, while it holds one. */
  startedAt: number | undefined = undefined;
  /** In its slot, it waits for the clock: for its batch to fill, or for the rate limit. */
  isWaiting = false;
  /** It may be what has been killing workers, so nothing else of its handler runs beside it. */
  runsAlone = false;
  /** Its stream was made again, and the server would apply its outcome to the new owner of its sequence. */
  isSuperseded = false;
  /** Called once the server has confirmed its last word, or never will. */
  onConfirmed: ((confirmed: boolean) => void) | undefined = undefined;
  ordering: Delivery['ordering'] = undefined;
  transaction: unknown = undefined;
  epoch: number | undefined;
  /** Set once it is given up, and the same for each later delivery. */
  givenUp: GivenUp | undefined = undefined;
  /** Its id in the backlog of its key, which is its dead letter's id while the key is parked. */
  backlogId: string | undefined = undefined;
  /** The async context in which its failure is logged. Set when it fails, or earlier if it may fail outside its handler. */
  context: AsyncContext | undefined = undefined;
  /** What users' interceptors get in its place, made when the first of them runs. */
  view: Delivery | undefined = undefined;
  /** Set if `message` only carries this one. */
  original: Redriven | undefined = undefined;
  /** Set where it is retried without going back to the server, whose delivery count then says little. */
  inPlace: InPlace | undefined = undefined;
  private decoded: unknown = UNDECODED;
  private identity: string | DecodeError | undefined = undefined;
  private parsedParams: Record<string, string> | undefined = undefined;
  /** For its own sake, and not for that of a batch that it was in. */
  private wasAborted = false;
  private controller: AbortController | undefined = undefined;

  constructor(
    /** Replaced when the server delivers it again while it is held. */
    public message: Message,
    private readonly origin: Origin,
  ) {
    this.epoch = message.epoch;
  }

  get isRunning(): boolean {
    return this.startedAt !== undefined;
  }

  get generation(): number {
    return this.original?.generation ?? 0;
  }

  get subject(): string {
    return (this.original ?? this.message).subject;
  }

  get params(): Readonly<Record<string, string>> {
    return (this.parsedParams ??= this.origin.pattern.params(this.subject));
  }

  get headers(): MessageHeaders {
    return (this.original ?? this.message).headers;
  }

  get data(): Uint8Array {
    return (this.original ?? this.message).data;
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
    return (this.original ?? this.message).stream;
  }

  get consumer(): string {
    return this.origin.consumer;
  }

  get sequence(): number {
    return (this.original ?? this.message).sequence;
  }

  get storedAt(): string {
    return (this.original ?? this.message).storedAt;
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

  /** For one call of a batch handler, it shares its signal with the others of the call. */
  join(controller: AbortController, now: number): void {
    [this.controller, this.isWaiting, this.startedAt] = [controller, false, now];
  }

  /** The call may have changed its payload, and the next call must not be aborted for this one's sake. */
  leave(): void {
    [this.controller, this.isWaiting, this.decoded] = [undefined, true, UNDECODED];
  }

  /** Makes the next read decode the payload again, as a handler that ran may have changed it. */
  forgetPayload(): void {
    this.decoded = UNDECODED;
  }

  extend(): void {
    this.origin.feed.extend(this.message);
  }

  private decode(): unknown {
    const { codec } = this.origin;
    if (!codec) return decodeJson(this.data);
    // Under a stand-in id, a duplicate would get past the idempotency guard and the inbox.
    const identity = this.identify();
    if (identity instanceof DecodeError) throw identity;
    return decodeWith(codec, this);
  }

  private identify(): string | DecodeError | undefined {
    const { codec } = this.origin;
    return codec?.identify ? (this.identity ??= identifyWith(codec, this)) : undefined;
  }
}
