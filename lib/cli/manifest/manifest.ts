import { grantsFor, type JetStreamAddress } from '../../broker/address.js';
import type { NewConsumer, NewStream } from '../../broker/broker.js';
import type { Grant, Role } from '../../core/needs/grants.js';
import type { Needs } from '../../core/needs/needs.js';
import { withServerSources } from '../../core/topology/sources.js';
import type { DescribedConnection } from '../../nest/offline.js';
import { covers } from '../../util/subject.js';

/** What `manifest` prints as JSON. docs/provisioning.md describes the fields. */
export interface Manifest {
  readonly v: 1;
  readonly service: string;
  readonly jetstream?: JetStreamAddress | undefined;
  readonly streams: readonly ManifestStream[];
  readonly buckets: readonly (ManifestStream & { readonly bucket: string })[];
  readonly consumers: readonly ManifestConsumer[];
  /** What the service uses, and somebody else must create. */
  readonly expected: { readonly streams: string[]; readonly consumers: { stream: string; name: string }[] };
  readonly permissions: Record<'worker' | 'operator', Permissions>;
}

export interface ManifestStream {
  readonly name: string;
  readonly purpose: string;
  /** Set if the source must start after its origin's last message. */
  readonly startAt?: 'new';
  readonly config: NewStream;
}

export interface ManifestConsumer {
  readonly name: string;
  readonly stream: string;
  readonly api?: string | undefined;
  readonly purpose: string;
  readonly config: NewConsumer;
}

export interface Permissions {
  readonly publish: string[];
  readonly subscribe: string[];
  /** True if the user replies to requests. */
  readonly responds: boolean;
}

/** What the permissions need to know, and the streams and handlers do not say. */
interface Usage {
  /** The subjects that the application publishes to, beyond those of its declared streams and of `sends`. */
  readonly published: readonly string[];
  readonly inboxPrefix: string | undefined;
}

export function toManifest(connection: DescribedConnection, needs: Needs, usage: Usage): Manifest {
  const { service, jetstream } = connection.settings;
  const all = needs.streams.map(({ config, purpose, startsAtEnd, isDeclared }) => ({
    name: config.name,
    purpose,
    ...(startsAtEnd && { startAt: 'new' as const }),
    config: { storage: 'file' as const, ...withServerSources(config, jetstream?.domain) },
    bucket: isDeclared ? undefined : /^KV_(.+)/.exec(config.name)?.[1],
  }));
  const lasting = needs.consumers.filter(({ plan }) => !plan?.instanceOf);
  const bound = lasting.filter(({ plan }) => plan?.options.bind);
  const read = connection.routes.flatMap(({ options }) => options.stream ?? []);
  const grants = [...needs.grants, ...applicationGrants(connection, usage)];
  return {
    v: 1,
    service,
    jetstream,
    streams: all.filter(({ bucket }) => !bucket),
    buckets: all.flatMap(({ bucket, ...stream }) => (bucket ? [{ bucket, ...stream }] : [])),
    consumers: lasting
      .filter((need) => !bound.includes(need))
      .map(({ stream, api, purpose, config }) => ({ name: config.durable_name, stream, api, purpose, config })),
    expected: {
      streams: [...new Set(read)].filter((name) => !all.some((stream) => stream.name === name)),
      consumers: bound.map(({ stream, config }) => ({ stream, name: config.durable_name })),
    },
    permissions: {
      worker: { ...permissionsOf('worker', grants, connection), responds: connection.requests.length > 0 },
      operator: { ...permissionsOf('operator', grants, connection), responds: false },
    },
  };
}

function applicationGrants({ requests, settings }: DescribedConnection, { published, inboxPrefix }: Usage): Grant[] {
  const inbox = `${inboxPrefix || '_INBOX'}.>`;
  const sent = settings.sends.map(({ pattern }) => pattern.filter);
  const served = requests.map(({ subject }) => subject);
  return [
    { role: 'worker', publish: [...published, ...sent], subscribe: [inbox, ...served] },
    { role: 'operator', subscribe: [inbox] },
  ];
}

function permissionsOf(
  role: 'worker' | 'operator',
  grants: readonly Grant[],
  { settings }: DescribedConnection,
): Omit<Permissions, 'responds'> {
  const roles: Role[] = settings.provision === 'verify' ? [role] : [role, `provisioning ${role}`];
  const own = grants.filter((grant) => roles.includes(grant.role));
  const subjects = own.flatMap(({ publish = [] }) => publish);
  const readsAcrossLink = settings.provision === 'apply' && settings.jetstream?.domain !== undefined;
  const published = [...subjects, ...(readsAcrossLink ? subjects.flatMap(consumerForReads) : [])].flatMap((subject) =>
    grantsFor(subject, settings.jetstream),
  );
  return { publish: widest(published), subscribe: widest(own.flatMap(({ subscribe = [] }) => subscribe)) };
}

/** Behind a leaf node, a large message is read through a temporary consumer. A bucket has no large records. */
function consumerForReads(subject: string): string[] {
  const stream = /^\$JS\.API\.STREAM\.MSG\.GET\.(?!KV_njs1-)(.+)$/.exec(subject)?.[1];
  return stream ? [`$JS.API.CONSUMER.CREATE.${stream}.*`] : [];
}

/** Returns the subjects that no other one covers, in order. */
function widest(subjects: readonly string[]): string[] {
  const unique = [...new Set(subjects)].sort();
  return unique.filter((subject) => !unique.some((other) => other !== subject && covers(other, subject)));
}
