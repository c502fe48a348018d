import {
  ApiCode,
  BrokerError,
  type MessageQuery,
  type NewStream,
  type PublishAck,
  type StoredMessage,
  type StreamConfig,
} from '../../broker/broker.js';
import { EXPECTED_SUBJECT_SEQUENCE, headerBytes, MESSAGE_ID, type MessageHeaders } from '../../broker/headers.js';
import {
  EXPECTED_SUBJECT,
  ROLLUP,
  SCHEDULE,
  SCHEDULE_NEXT,
  SCHEDULER,
  TTL,
  TTL_DISABLED,
} from '../../broker/timing-headers.js';
import type { Clock } from '../../util/clock.js';
import { NANOS_PER_MILLI, parseDuration } from '../../util/duration.js';
import { covers } from '../../util/subject.js';
import { transform } from './transforms.js';

const DEFAULT_DUPLICATE_WINDOW = 120e9;

export interface MemoryMessage extends StoredMessage {
  readonly storedAtMillis: number;
  /** When the message's own TTL ends. */
  readonly expiresAt: number;
}

let storedSoFar = 0;

/** One stream's messages, with the checks that the server makes before it stores one. */
export class MemoryStream {
  config: StreamConfig;
  lastSequence = 0;
  lastStoredAt: number | undefined;
  private readonly messages = new Map<number, MemoryMessage>();
  /** Each subject's sequences, oldest first. */
  private readonly bySubject = new Map<string, number[]>();
  private readonly ids = new Map<string, { sequence: number; at: number }>();

  constructor(
    config: NewStream,
    readonly created: string,
    private readonly clock: Clock,
  ) {
    this.config = withDefaults(config);
  }

  /** Returns the subject under which the stream stores a publish. */
  storedSubject(subject: string): string {
    const renaming = this.config.subject_transform;
    return (renaming && transform(renaming, subject)) ?? subject;
  }

  /** Stores a publish, unless it is a duplicate or breaks a condition. */
  accept(subject: string, data: Uint8Array, headers: MessageHeaders): PublishAck {
    const { name: stream, max_msg_size: maxSize, duplicate_window: window } = this.config;
    const id = headers.get(MESSAGE_ID);
    const earlier = this.ids.get(id);
    if (earlier && this.clock.now() < earlier.at + window / NANOS_PER_MILLI) {
      return { stream, sequence: earlier.sequence, duplicate: true };
    }
    const last = this.read({ last_by_subj: headers.get(EXPECTED_SUBJECT) || subject })?.sequence ?? 0;
    if (headers.has(EXPECTED_SUBJECT_SEQUENCE) && Number(headers.get(EXPECTED_SUBJECT_SEQUENCE)) !== last) {
      throw new BrokerError('refused', `wrong last sequence: ${last}`, ApiCode.wrongLastSequence);
    }
    if (maxSize > 0 && sizeOf(data, headers) > maxSize) {
      throw new BrokerError('refused', 'message size exceeds maximum allowed', ApiCode.messageTooLarge);
    }
    if (headers.has(TTL) && !this.config.allow_msg_ttl) {
      throw new BrokerError('refused', 'per-message TTL is disabled', TTL_DISABLED);
    }
    if (this.config.allow_msg_schedules) {
      if (headers.has(SCHEDULE) || headers.get(ROLLUP) === 'sub') this.removeSubject(subject);
      if (headers.get(SCHEDULE_NEXT) === 'purge') this.removeSubject(headers.get(SCHEDULER));
    }
    const { sequence } = this.append(subject, data, headers);
    if (id) this.ids.set(id, { sequence, at: this.clock.now() });
    return { stream, sequence, duplicate: false };
  }

  /** Stores a publish that another stream has already accepted, and remembers its id. */
  adopt({ subject, data, headers, storedAtMillis }: MemoryMessage): MemoryMessage {
    const message = this.append(this.storedSubject(subject), data, headers);
    const id = headers.get(MESSAGE_ID);
    if (id) this.ids.set(id, { sequence: message.sequence, at: storedAtMillis });
    return message;
  }

  append(subject: string, data: Uint8Array, headers: MessageHeaders): MemoryMessage {
    const sequence = ++this.lastSequence;
    const storedAtMillis = Math.floor(this.clock.now());
    this.lastStoredAt = storedAtMillis;
    // A counter fills the nanoseconds, because the test clock stands still and a server's storage times are unique.
    const storedAt = `${storedAtMillis}${String((storedSoFar++ * 1000) % NANOS_PER_MILLI).padStart(6, '0')}`;
    const ttl = this.config.allow_msg_ttl ? headers.get(TTL) : '';
    const expiresAt = storedAtMillis + (parseDuration(/^\d+$/.test(ttl) ? `${ttl}s` : ttl) ?? Infinity);
    const message = { stream: this.config.name, sequence, subject, data, headers, storedAt, storedAtMillis, expiresAt };
    this.messages.set(sequence, message);
    const sequences = this.bySubject.get(subject) ?? [];
    this.bySubject.set(subject, sequences);
    sequences.push(sequence);
    const limit = this.config.max_msgs_per_subject;
    if (limit > 0 && sequences.length > limit) this.remove(sequences[0]!);
    return message;
  }

  get(sequence: number): MemoryMessage | undefined {
    const message = this.messages.get(sequence);
    const maxAge = this.config.max_age / NANOS_PER_MILLI || Infinity;
    const now = this.clock.now();
    return message && now - message.storedAtMillis < maxAge && now < message.expiresAt ? message : undefined;
  }

  /** Returns the messages that match the filter, oldest first. */
  all(filter = '>'): MemoryMessage[] {
    return [...this.messages.values()].filter(({ sequence, subject }) => this.get(sequence) && covers(filter, subject));
  }

  read(query: MessageQuery): MemoryMessage | undefined {
    if ('next_by_subj' in query) {
      for (let sequence = query.seq; sequence <= this.lastSequence; sequence++) {
        const message = this.get(sequence);
        if (message && covers(query.next_by_subj, message.subject)) return message;
      }
      return undefined;
    }
    if ('seq' in query) return this.get(query.seq);
    if (/[*>]/.test(query.last_by_subj)) return this.all(query.last_by_subj).at(-1);
    return this.get(this.bySubject.get(query.last_by_subj)?.at(-1) ?? 0);
  }

  remove(sequence: number): void {
    const sequences = this.bySubject.get(this.messages.get(sequence)?.subject ?? '');
    sequences?.splice(sequences.indexOf(sequence), 1);
    this.messages.delete(sequence);
  }

  private removeSubject(subject: string): void {
    for (const sequence of this.bySubject.get(subject) ?? []) this.messages.delete(sequence);
    this.bySubject.delete(subject);
  }
}

export function withDefaults(config: NewStream): StreamConfig {
  return {
    subjects: (config.mirror ?? config.sources) ? [] : [config.name],
    retention: 'limits',
    storage: 'file',
    num_replicas: 1,
    max_age: 0,
    duplicate_window:
      (config.mirror ?? config.sources) ? 0 : Math.min(DEFAULT_DUPLICATE_WINDOW, config.max_age || Infinity),
    ...config,
  } as StreamConfig;
}

export function sizeOf(data: Uint8Array, headers: MessageHeaders): number {
  return data.length + (headers.keys().length > 0 ? headerBytes(headers) : 0);
}
