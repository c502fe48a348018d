import { randomUUID } from 'node:crypto';
import { types } from 'node:util';
import { headerBytes, headersFrom, MESSAGE_ID, type MessageHeaders, VERSION } from '../../broker/headers.js';
import { TIMER } from '../../broker/timing-headers.js';
import { type Codec, decodeWith } from '../../core/delivery/codec.js';
import { decodeJson, encodeJson } from '../../core/delivery/json.js';
import type { Notifier } from '../../core/logging/notifier.js';
import * as check from '../../util/check.js';
import type { Duration } from '../../util/duration.js';
import { messageOf } from '../../util/error-text.js';
import { hasParameter, publishSubjectProblem } from '../../util/subject.js';
import { show } from '../../util/text.js';
import { type Contract, type MessageSubject, readSubject } from '../contracts/contract.js';
import { isTypeOnly } from '../contracts/schema.js';
import { isAboutPayload, validate } from '../contracts/validation.js';
import { readHeaders } from './headers.js';
import type { HeaderPropagation } from './propagation.js';
import { PublishError } from './publish-error.js';
import { timingFields } from '../scheduling/options.js';
import { addTiming, firingId, type Timing } from '../scheduling/timing.js';

/** Options of one publish. */
export interface PublishOptions {
  /**
   * The id for deduplication: the stream keeps one message for each id within its duplicate window. Default: a random
   * UUID. With `timer`, nothing is deduplicated by it, and it is only the start of the firing's id.
   */
  id?: string | undefined;
  /** The entity's version, for handlers with `ordered.versioned`. It is sent in the header `Njs-Version`. */
  version?: number | undefined;
  /**
   * The message's headers. Pass `ctx.headers` to forward those of a received message, except its `Nats-*` and `Njs-*`
   * headers.
   */
  headers?: Readonly<Record<string, string | readonly string[] | undefined>> | MessageHeaders | undefined;
  /** The codec that encodes the payload. Default: the module's `codec`. */
  codec?: Codec | undefined;
  /** Delays the delivery by this long. It needs nats-server 2.12 and a stream with `allow_msg_schedules`. */
  delay?: Duration | undefined;
  /**
   * Like `delay`, but delivers at this time: a `Date`, an ISO time with a time zone, or milliseconds since 1970. A time
   * in the past is due at once.
   */
  at?: Date | string | number | undefined;
  /**
   * Names a message with `delay` or `at`, so that it can be cancelled. It replaces the message that waits with the same
   * subject and name. It needs nats-server 2.14.
   */
  timer?: string | undefined;
  /**
   * The server removes the message this long after it appears on its subject, in whole seconds. It needs
   * nats-server 2.11 and a stream with `allow_msg_ttl`.
   */
  ttl?: Duration | undefined;
}

/** @internal A message that is checked and encoded. */
export interface Outgoing {
  readonly subject: string;
  readonly id: string;
  readonly idIsOurs: boolean;
  readonly data: Uint8Array;
  readonly headers: MessageHeaders;
  /** The size in bytes that counts against `max_payload`: the data and the headers. */
  readonly size: number;
  readonly timing?: Timing | undefined;
  /** Set if the subject has a schema. It rejects with a `PublishError` if the schema does not accept the payload. */
  readonly check?: (() => Promise<unknown>) | undefined;
  /** The caller's payload. It is kept only for interceptors, because no limit counts its memory. */
  readonly payload?: unknown;
}

/** @internal The module's settings that a publish uses. */
export interface PublishSetting {
  readonly settings: { readonly codec: Codec | undefined };
  readonly schedules: { readonly now: () => number };
  readonly notifier: Notifier;
  readonly propagation: Pick<HeaderPropagation, 'addTo'>;
  readonly interceptors: { readonly isEmpty: boolean };
}

const UUID_LENGTH = 36;

type Encoded = Pick<Outgoing, 'id' | 'idIsOurs' | 'data' | 'headers'>;

/** @internal */
export const checkVersion = check.is(
  'a whole number from 0, of at most 15 digits',
  (version) => Number.isInteger(version) && (version as number) >= 0 && (version as number) < 1e15,
);

/** @internal */
export const publishFields = {
  // The NATS client trims header values, so ' a' and 'a' would be deduplicated as one message.
  id: check.is(
    'a non-empty string with no line break and no space at either end',
    (id) => typeof id === 'string' && id !== '' && id === id.trim() && !/[\r\n]/.test(id),
  ),
  version: checkVersion,
  headers: check.isSecret('an object', check.isObject),
  codec: check.codec,
  ...timingFields,
};
const checkPublishOptions = check.object(publishFields);

/** @internal */
export function toOutgoing(
  { settings, schedules, propagation, interceptors, notifier }: PublishSetting,
  given: string | MessageSubject,
  payload: unknown,
  options: PublishOptions | undefined,
  checkOptions = checkPublishOptions,
): Outgoing {
  try {
    const { text: subject, contract } = readSubject(given);
    const problem = publishSubjectProblem(subject);
    if (problem) throw new TypeError(`the subject is invalid, as ${problem}.`);
    if (hasParameter(subject)) warnOfParameter(notifier, subject);
    const problems = options === undefined ? [] : checkOptions(options, '');
    if (problems.length > 0) throw new TypeError(problems.join(' '));

    const entries = options?.headers ? readHeaders(options.headers) : new Map<string, string[]>();
    propagation.addTo(entries);
    entries.delete(TIMER);
    const isTimer = options?.timer !== undefined;
    const ownId = options?.id ?? (entries.get(MESSAGE_ID)?.[0] || undefined);
    const givenId = isTimer ? firingId(ownId) : ownId;
    if (options?.version !== undefined) entries.set(VERSION, [String(options.version)]);
    const codec = options?.codec ?? settings.codec;
    const encoded = codec
      ? encodeWith(codec, subject, payload, entries, givenId)
      : encodeAsJson(payload, entries, givenId);
    const { id, idIsOurs, data, headers } = isTimer ? asFiring(encoded, givenId!) : encoded;
    const isTimed = options && (isTimer || (options.delay ?? options.at ?? options.ttl) !== undefined);
    const timing = isTimed ? addTiming(headers, { subject, id }, options, schedules.now()) : undefined;
    const size = data.length + headerBytes(headers);
    const check =
      contract && !isTypeOnly(contract.schema) ? checkOf(contract, codec, { subject, data, headers }) : undefined;
    const kept = interceptors.isEmpty ? undefined : payload;
    return { subject, id, idIsOurs, data, headers, size, timing, check, payload: kept };
  } catch (cause) {
    throw invalid(given, cause);
  }
}

const warned = new WeakSet<Notifier>();

/** It warns once for each connection. It does not refuse, because braces are valid in a subject. */
function warnOfParameter(notifier: Notifier, subject: string): void {
  if (warned.has(notifier)) return;
  warned.add(notifier);
  notifier.log(
    'warn',
    `A message is published on ${show(subject)}, whose parameter is not filled in. With a contract, call its subject() method.`,
  );
}

/** The schema gets the payload as a handler will decode it. So a `Date` that JSON turns into text fails here, not there. */
function checkOf(
  contract: Contract,
  codec: Codec | undefined,
  message: Pick<Outgoing, 'subject' | 'data' | 'headers'>,
): () => Promise<void> {
  return async () => {
    try {
      await validate(contract, codec ? decodeWith(codec, message) : decodeJson(message.data));
    } catch (cause) {
      throw isAboutPayload(cause) ? invalid(message.subject, cause) : cause;
    }
  };
}

function invalid(subject: unknown, cause: unknown): PublishError {
  return new PublishError('invalid', `Cannot publish to ${show(subject)}: ${messageOf(cause)}`, { cause });
}

/** A codec may take its id from the payload, which two settings of a timer can share. */
function asFiring(encoded: Encoded, uniqueId: string): Encoded {
  const id = encoded.id.endsWith(uniqueId.slice(-UUID_LENGTH)) ? encoded.id : firingId(encoded.id);
  encoded.headers.set(MESSAGE_ID, id);
  return { ...encoded, id, idIsOurs: true };
}

function encodeAsJson(payload: unknown, entries: Map<string, string[]>, givenId: string | undefined): Encoded {
  const id = givenId ?? randomUUID();
  const headers = headersFrom(entries.set(MESSAGE_ID, [id]));
  return { id, idIsOurs: givenId === undefined, data: encodeJson(payload), headers };
}

function encodeWith(
  codec: Codec,
  subject: string,
  payload: unknown,
  entries: Map<string, string[]>,
  givenId: string | undefined,
): Encoded {
  const headers = headersFrom(givenId === undefined ? entries : entries.set(MESSAGE_ID, [givenId]));
  const encoded: unknown = codec.encode(payload, { subject, headers });
  if (!types.isUint8Array(encoded)) {
    throw new TypeError(
      `the codec's encode() must return a Uint8Array, but returned a value of the type ${typeof encoded}.`,
    );
  }
  // The bytes are copied, because an encoder may reuse its buffer while the publish is retried.
  const data = Buffer.from(encoded);
  const identity = codec.identify?.(data, { subject, headers });
  const [problem] = identity === undefined ? [] : publishFields.id(identity, 'codec.identify()');
  if (problem) throw new TypeError(problem);
  const knownId = identity ?? (headers.get(MESSAGE_ID) || undefined);
  const id = knownId ?? randomUUID();
  headers.set(MESSAGE_ID, id);
  return { id, idIsOurs: knownId === undefined, data, headers };
}
