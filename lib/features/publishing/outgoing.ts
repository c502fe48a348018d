import { randomUUID } from 'node:crypto';
import { types } from 'node:util';
import {
  EXPECTED_SUBJECT_SEQUENCE,
  headerBytes,
  headersFrom,
  isClientHeaders,
  MESSAGE_ID,
  type MessageHeaders,
  VERSION,
  wasReceived,
} from '../../broker/headers.js';
import type { Codec } from '../../core/delivery/codec.js';
import { encodeJson } from '../../core/delivery/json.js';
import * as check from '../../util/check.js';
import { DAY, type Duration } from '../../util/duration.js';
import { messageOf } from '../../util/error-text.js';
import { publishSubjectProblem } from '../../util/subject.js';
import { show } from '../../util/text.js';
import { PublishError } from './publish-error.js';
import { addTiming, type Timing } from '../scheduling/timing.js';

/** Options of one publish. */
export interface PublishOptions {
  /**
   * The id for deduplication: the stream keeps one message for each id within its duplicate window. Default: a random
   * UUID.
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
}

/** @internal The module's settings that a publish uses. */
export interface PublishSetting {
  readonly settings: { readonly codec: Codec | undefined };
  readonly schedules: { readonly now: () => number };
}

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
  delay: check.duration(0, 3650 * DAY),
  ttl: check.duration(1000, 3650 * DAY),
};
const checkPublishOptions = check.object(publishFields);

/** @internal */
export function toOutgoing(
  { settings, schedules }: PublishSetting,
  subject: string,
  payload: unknown,
  options: PublishOptions | undefined,
  checkOptions = checkPublishOptions,
): Outgoing {
  try {
    const problem = publishSubjectProblem(subject);
    if (problem) throw new TypeError(`the subject is invalid, as ${problem}.`);
    const problems = options === undefined ? [] : checkOptions(options, '');
    if (problems.length > 0) throw new TypeError(problems.join(' '));

    const entries = options?.headers ? readHeaders(options.headers) : new Map<string, string[]>();
    const givenId = options?.id ?? (entries.get(MESSAGE_ID)?.[0] || undefined);
    if (options?.version !== undefined) entries.set(VERSION, [String(options.version)]);
    const codec = options?.codec ?? settings.codec;
    const { id, idIsOurs, data, headers } = codec
      ? encodeWith(codec, subject, payload, entries, givenId)
      : encodeAsJson(payload, entries, givenId);
    if (options?.delay && headers.has(EXPECTED_SUBJECT_SEQUENCE)) {
      throw new TypeError(
        `${EXPECTED_SUBJECT_SEQUENCE} cannot be checked for a message with \`delay\`, which waits elsewhere.`,
      );
    }
    const isTimed = options?.delay !== undefined || options?.ttl !== undefined;
    const timing = isTimed ? addTiming(headers, { subject, id }, options, schedules.now()) : undefined;
    return { subject, id, idIsOurs, data, headers, size: data.length + headerBytes(headers), timing };
  } catch (cause) {
    throw new PublishError('invalid', `Cannot publish to ${show(subject)}: ${messageOf(cause)}`, { cause });
  }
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

function readHeaders(given: NonNullable<PublishOptions['headers']>): Map<string, string[]> {
  // A received message's server headers could make the new message a duplicate, fail it, or even purge the stream.
  const dropsServerHeaders = wasReceived(given);
  const entries = new Map<string, string[]>();
  for (const [name, value] of Symbol.iterator in given ? given : Object.entries(given)) {
    if (value === undefined || (dropsServerHeaders && /^\s*(nats|njs)-/i.test(name))) continue;
    entries.set(name, checkedHeader(name, value, given));
  }
  return entries;
}

/**
 * @internal Returns the header's values. Throws if they or its name would corrupt the message.
 * @param source The object that holds the header. The NATS client's headers check what is set on them, so an unusual
 * name or value there came from another client, and is forwarded unchanged.
 */
export function checkedHeader(name: string, value: unknown, source?: unknown): string[] {
  const [badName, badValue] = isClientHeaders(source) ? [/:|\r\n/, /\r\n/] : [/^$|[^!-9;-~]/, /[\r\n]/];
  if (badName.test(name)) {
    throw new TypeError(`the header name ${show(name)} must be printable ASCII with no space or colon.`);
  }
  const values: unknown[] = [value].flat();
  if (!values.every((entry): entry is string => typeof entry === 'string' && !badValue.test(entry))) {
    throw new TypeError(`the value of the header ${name} must be a string with no line break.`);
  }
  return values;
}
