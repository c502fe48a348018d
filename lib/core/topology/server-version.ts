import type { NewStream } from '../../broker/broker.js';

const OLDEST_SERVER = '2.10';

// An older server silently ignores these fields.
const STREAM_FEATURES: readonly (readonly [name: string, since: string, used: (stream: NewStream) => unknown])[] = [
  ['allow_msg_ttl', '2.11', (stream) => stream.allow_msg_ttl],
  ['subject_delete_marker_ttl', '2.11', (stream) => stream.subject_delete_marker_ttl],
  ['allow_atomic', '2.12', (stream) => stream.allow_atomic],
  ['allow_msg_counter', '2.12', (stream) => stream.allow_msg_counter],
  ['allow_msg_schedules', '2.12', (stream) => stream.allow_msg_schedules],
  ['persist_mode', '2.12', (stream) => stream.persist_mode === 'async'],
  ['allow_batched', '2.14', (stream) => stream.allow_batched],
  ['mirror.consumer', '2.14', (stream) => stream.mirror?.consumer],
  ['sources[].consumer', '2.14', (stream) => stream.sources?.some((source) => source.consumer)],
];

export function isAtLeast(version: string, wanted: string): boolean {
  const rank = (text: string): number => {
    const [major = 0, minor = 0, patch = 0] = text.split('.').map((part) => parseInt(part, 10));
    return (major * 1000 + minor) * 1000 + patch;
  };
  return rank(version) >= rank(wanted);
}

/** Returns the features that a stream was declared with, and that the server did not keep, each with its first version. */
export function droppedFeatures(declared: NewStream, stored: NewStream): { name: string; since: string }[] {
  return STREAM_FEATURES.filter(([, , used]) => used(declared) && !used(stored)).map(([name, since]) => ({
    name,
    since,
  }));
}

/** Returns a problem for each thing that the declared streams need and this server version lacks. */
export function versionProblems(version: string, streams: readonly NewStream[]): string[] {
  if (!isAtLeast(version, OLDEST_SERVER)) {
    return [`nest-jetstream needs nats-server ${OLDEST_SERVER} or later, but this one is ${version}. Upgrade it.`];
  }
  return streams.flatMap((stream) =>
    STREAM_FEATURES.filter(([, since, used]) => used(stream) && !isAtLeast(version, since)).map(
      ([name, since]) =>
        `Stream ${stream.name}: \`${name}\` needs nats-server ${since} or later, but this one is ${version}. ` +
        'Upgrade the server or remove the option.',
    ),
  );
}
