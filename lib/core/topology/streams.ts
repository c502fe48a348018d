import {
  ApiCode,
  type Broker,
  BrokerError,
  failedWith,
  isUnplaceable,
  type NewStream,
  type StreamConfig,
} from '../../broker/broker.js';
import { JetStreamConfigurationError } from '../errors.js';
import { isObject } from '../../util/check.js';
import { overlaps, widen } from '../../util/subject.js';
import { show } from '../../util/text.js';
import { withServerSources } from './sources.js';
import { notThereYet } from './step.js';
import { createFitting, isSizeRefusal, type Leeway } from './stream-creation.js';

/**
 * The fields that are removed from a source if its declaration leaves them out. A stream's own fields are kept instead.
 */
const SOURCE_FIELDS = [
  'external',
  'consumer',
  'filter_subject',
  'subject_transforms',
  'opt_start_seq',
  'opt_start_time',
];

/**
 * Creates the declared stream, or changes the fields that differ. Many instances can do so at once. Returns the
 * subjects that the stream keeps although they are not declared.
 */
export async function applyStream(broker: Broker, declared: NewStream): Promise<string[]> {
  const existing = await createStreamIfMissing(broker, declared);
  if (!existing) return [];
  const wanted = await updateStream(broker, existing, declared);
  return (wanted.subjects ?? []).filter((subject) => !declared.subjects?.includes(subject));
}

/** Returns the update that gives a stream the declared fields, the fields that it changes, and those in words. */
export function streamChanges(
  existing: StreamConfig,
  declared: NewStream,
  domain: string | undefined,
): { wanted: NewStream; changed: (keyof NewStream)[]; changes: string[] } {
  const wanted = withServerSources(declared, domain);
  // Subjects are never removed. Otherwise an old instance that restarts during a deploy would remove the new version's.
  if (declared.subjects) wanted.subjects = widen(existing.subjects ?? [], declared.subjects);
  if (declared.metadata) wanted.metadata = { ...existing.metadata, ...declared.metadata };
  // The server shortens the default window to fit `max_age` when it creates a stream, but not when it updates one.
  if (declared.max_age && existing.duplicate_window > declared.max_age) wanted.duplicate_window ??= declared.max_age;

  const changed = (Object.keys(wanted) as (keyof NewStream)[]).filter(
    (key) => !matches(key, existing[key], wanted[key]),
  );
  const changes = changed.map((key) => `\`${key}\` from ${show(existing[key])} to ${show(wanted[key])}`);
  return { wanted, changed, changes };
}

/** Changes the fields of an existing stream that differ from the declared ones. Returns the fields that it asked for. */
export async function updateStream(broker: Broker, existing: StreamConfig, declared: NewStream): Promise<NewStream> {
  const { wanted, changed, changes } = streamChanges(existing, declared, broker.domain);
  try {
    if (changed.length > 0) await broker.updateStream(wanted);
    return wanted;
  } catch (error) {
    if (!failedWith(error, 'refused')) throw error;
    // Start-up waits for an offline server, so this error stays a `BrokerError`.
    if (isUnplaceable(error, 'peer offline') && !isSizeRefusal(error)) throw error;
    // A 2.10 cluster can mistake a stream that another instance has just changed for a second one with the same
    // subjects.
    const present = (await broker.stream(declared.name))?.config;
    const hasMoved = (key: keyof NewStream): boolean =>
      !matches(key, present![key], existing[key]) || matches(key, present![key], wanted[key]);
    if (present && changed.some(hasMoved)) {
      throw new BrokerError('unavailable', 'another instance was changing it');
    }
    throw new JetStreamConfigurationError(
      `Stream ${declared.name}: the server refuses to change ${changes.join(', ')}: ${error.message}. A stream is never ` +
        'deleted to apply a change. Declare the current value, or move the messages to a new stream.',
      { cause: error },
    );
  }
}

/**
 * Like `updateStream`, for a stream of the library's own. Its size limit stays if the account requires one, which a
 * service that may not provision cannot try.
 */
export async function updateOwnStream(broker: Broker, existing: StreamConfig, wanted: NewStream): Promise<NewStream> {
  const keepingSize = (): Promise<NewStream> =>
    updateStream(broker, existing, { ...wanted, max_bytes: existing.max_bytes });
  if (wanted.max_bytes === -1 && !broker.mayProvision) return keepingSize();
  return updateStream(broker, existing, wanted).catch((error: Error) => {
    if (!failedWith(error.cause, ApiCode.maxBytesRequired)) throw error;
    return keepingSize();
  });
}

/** Returns the stream's configuration if the stream already existed. */
export async function createStreamIfMissing(
  broker: Broker,
  config: NewStream,
  leeway: Leeway = {},
): Promise<StreamConfig | undefined> {
  const existing = await broker.stream(config.name);
  if (existing) return existing.config;
  try {
    await createFitting(broker, withServerSources(config, broker.domain), leeway);
    return undefined;
  } catch (error) {
    // Another instance may have created the stream first, which servers report in more than one way.
    const createdByOther = failedWith(error, 'refused') && (await broker.stream(config.name));
    if (createdByOther) return createdByOther.config;
    // A cluster reserves the name before it can show the stream.
    throw failedWith(error, ApiCode.streamNameInUse) ? notThereYet(config.name) : error;
  }
}

/** Returns true if the server's value matches the declared one. The server leaves out defaults, and adds fields. */
function matches(key: string, actual: unknown, declared: unknown): boolean {
  if (Array.isArray(declared)) {
    const list = Array.isArray(actual) ? actual : [];
    return list.length === declared.length && declared.every((entry, index) => matches(key, list[index], entry));
  }
  if (isObject(declared)) {
    const fields = [...Object.keys(declared), ...(key === 'sources' || key === 'mirror' ? SOURCE_FIELDS : [])];
    return fields.every((field) => matches(field, isObject(actual) && actual[field], declared[field]));
  }
  if (key === 'opt_start_time' && actual && declared)
    return Date.parse(actual as string) === Date.parse(declared as string);
  const isDefault = (value: unknown): boolean => !value || value === -1 || value === 'none' || value === 'default';
  return actual === declared || (isDefault(actual) && isDefault(declared));
}

/** Returns the name of the stream that a handler reads. */
export async function findStream(broker: Broker, label: string, filter: string, named?: string): Promise<string> {
  if (named) {
    const config = (await broker.stream(named))?.config;
    if (!config) {
      throw new JetStreamConfigurationError(
        `${label}: \`stream\` is ${named}, which does not exist. Declare it in \`streams\`, or correct the name.`,
      );
    }
    const hasOtherSubjects = config.mirror ?? config.sources?.length ?? config.subject_transform;
    if (!hasOtherSubjects && !config.subjects.some((subject) => overlaps(subject, filter))) {
      throw new JetStreamConfigurationError(
        `${label}: stream ${named} holds ${config.subjects.join(', ')}, and so never ${filter}. Correct the subject or \`stream\`.`,
      );
    }
    return named;
  }
  const names = await broker.streamsFor(filter);
  if (names.length === 1) return names[0]!;
  throw new JetStreamConfigurationError(
    names.length === 0
      ? `${label}: no stream holds the subject ${filter}. Declare one in JetStreamModule's \`streams\`, ` +
          `such as { name: 'MY_STREAM', subjects: ['${filter}'] }, or create it on the server first. ` +
          "If another service declares it, start that one first, or set `connect: 'background'` to wait for it."
      : `${label}: the subject ${filter} is in several streams (${names.join(', ')}). Choose one with \`stream\`.`,
  );
}
