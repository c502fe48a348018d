import type { StreamSource } from '../../broker/broker.js';
import { refuseIfAny } from '../../core/errors.js';
import { isObject, withoutUndefined } from '../../util/check.js';
import { NANOS_PER_MILLI } from '../../util/duration.js';
import { digest } from '../../util/text.js';
import type { Manifest, ManifestConsumer, ManifestStream } from './manifest.js';

/** NACK's name for each field whose name is not simply the server's in camel case. */
const RENAMED: Readonly<Record<string, string>> = {
  num_replicas: 'replicas',
  discard_new_per_subject: 'discardPerSubject',
  allow_rollup_hdrs: 'allowRollup',
  allow_atomic: 'allowAtomicPublish',
  first_seq: 'firstSequence',
  src: 'source',
};
const DURATIONS = new Set([
  'max_age',
  'duplicate_window',
  'subject_delete_marker_ttl',
  'inactive_threshold',
  'ack_wait',
]);

/** A key that YAML reads as that text without quotes. */
const PLAIN_KEY = /^(?!(y|n|yes|no|on|off|true|false|null)$)[a-z][\w.-]*$/i;

/**
 * Returns the lines of the Kubernetes resources from which NACK creates the service's streams and consumers. A bucket is
 * a `Stream` too, because a `KeyValue` would not let workers delete its records.
 *
 * @throws JetStreamConfigurationError for what NACK's resources cannot express.
 */
export function nackResources(manifest: Manifest): string[] {
  const streams = [...manifest.streams, ...manifest.buckets];
  refuseIfAny([...streams.flatMap(streamProblems), ...manifest.consumers.flatMap(consumerProblems)]);
  const jsDomain = manifest.jetstream?.domain;
  const resource = (kind: string, name: string, spec: object): string[] => [
    '---',
    ...toYaml({
      apiVersion: 'jetstream.nats.io/v1beta2',
      kind,
      metadata: { name: resourceName(name) },
      // Removing the resource must not delete messages, or a consumer's position.
      spec: { ...spec, ...(jsDomain && { jsDomain }), preventDelete: true },
    }),
  ];
  return [
    ...streams.flatMap((stream) => resource('Stream', stream.name, streamSpec(stream))),
    ...manifest.consumers.flatMap((each) => resource('Consumer', `${each.stream}.${each.name}`, consumerSpec(each))),
  ];
}

function streamSpec({ config: { metadata, mirror, sources, republish, ...config } }: ManifestStream): object {
  return withoutUndefined({
    ...toNack({ ...config, allow_batched: undefined }),
    mirror: mirror && sourceSpec(mirror),
    sources: sources?.map(sourceSpec),
    republish: republish && withoutUndefined({ source: republish.src, destination: republish.dest }),
    metadata,
  });
}

function sourceSpec({ external, ...source }: StreamSource): object {
  return {
    ...toNack(source),
    ...withoutUndefined({ externalApiPrefix: external?.api, externalDeliverPrefix: external?.deliver }),
  };
}

function consumerSpec({
  stream,
  config: { metadata, deliver_policy: policy = 'all', ...config },
}: ManifestConsumer): object {
  return { streamName: stream, ...toNack(config), deliverPolicy: camelCase(policy), metadata };
}

function toNack(config: object): Record<string, unknown> {
  const convert = (key: string, value: unknown): unknown => {
    if (DURATIONS.has(key)) return `${(value as number) / NANOS_PER_MILLI / 1000}s`;
    if (Array.isArray(value)) return value.map((entry) => convert('', entry));
    return isObject(value) ? toNack(value) : value;
  };
  const entries = Object.entries(withoutUndefined(config));
  return Object.fromEntries(entries.map(([key, value]) => [RENAMED[key] ?? camelCase(key), convert(key, value)]));
}

function streamProblems({ name, startAt, config }: ManifestStream): string[] {
  const lacks = [
    startAt && "`startAt: 'new'`, which is a position that only a server knows. Give the handler a Date",
    config.allow_batched && '`allow_batched`',
    config.republish?.headers_only && '`republish.headers_only`',
  ];
  return lacks.flatMap((what) => (what ? [`Stream ${name}: NACK cannot express ${what}. Or use \`apply\`.`] : []));
}

function consumerProblems({ name, purpose, config }: ManifestConsumer): string[] {
  if (config.ack_policy !== 'flow_control') return [];
  return [`Consumer ${name} (${purpose}): NACK cannot express a sourcing consumer. Use \`apply\`.`];
}

/** Returns a name that Kubernetes accepts. The digest keeps names apart that differ only in what is left out. */
function resourceName(name: string): string {
  const words = name.toLowerCase().match(/[a-z0-9]+/g) ?? [];
  return [...words, digest(8, name)].join('-').slice(-200).replace(/^-/, '');
}

function camelCase(text: string): string {
  return text.replace(/_(.)/g, (_, letter: string) => letter.toUpperCase());
}

/** Writes objects as blocks, and all else as JSON, which is YAML too. */
function toYaml(value: object): string[] {
  return Object.entries(value).flatMap(([name, entry]: [string, unknown]) => {
    const key = PLAIN_KEY.test(name) ? name : JSON.stringify(name);
    if (!isObject(entry) || Object.keys(entry).length === 0) return `${key}: ${JSON.stringify(entry)}`;
    return [`${key}:`, ...toYaml(entry).map((line) => `  ${line}`)];
  });
}
