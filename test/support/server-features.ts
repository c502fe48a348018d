import { execFileSync } from 'node:child_process';

/** The first version of nats-server that has each feature. Tests ask for a feature, and never for a version. */
const FIRST_VERSION = {
  /** `allow_msg_ttl`, and the delete markers of `subject_delete_marker_ttl`. */
  messageTtl: '2.11',
  consumerPause: '2.11',
  /** `allow_msg_schedules`, which delayed messages need. */
  schedules: '2.12',
  /** A source skips a message whose id is in the duplicate window, and tries again after any other failure. */
  sourcingDeduplication: '2.12.8',
  /** `allow_batched`. */
  batchedPublishing: '2.14',
  consumerReset: '2.14',
  /** A publish can remove a schedule, which named timers need. */
  timers: '2.14',
  /** A consumer accepts both forms of ack subject, and delivers v2 with the feature flag `js_ack_fc_v2`. */
  v2Acks: '2.14',
  /** A source or a mirror can read through a consumer, which work-queue and interest streams need. */
  durableSourcing: '2.14',
  /** A source copies roll-ups and delayed messages, and its stream needs no duplicate window. */
  reliableSourcing: '2.14',
  /** A cluster forgets the id of a message that it refused, so dead letters can be stored with an id. */
  forgettingRefusedIds: '2.14',
  /** A source starts again from the first message of an origin that was recreated. */
  sourcingOfRecreatedStreams: '2.15',
  /** A stream keeps its `created` time when the server restarts. */
  stableCreationTime: '2.15',
  /** `max_ha_assets` holds for consumers that are created at the same time. */
  exactHaAssetLimit: '2.15',
};

export type ServerFeature = keyof typeof FIRST_VERSION;

const versionOutput = execFileSync(process.env.NATS_SERVER_BIN!, ['-v'], { encoding: 'utf8' });
const serverVersion = /v(\d+\.\d+\.\d+)/.exec(versionOutput)![1]!;

export const serverHas = (feature: ServerFeature) =>
  serverVersion.localeCompare(FIRST_VERSION[feature], 'en', { numeric: true }) >= 0;

export const firstVersionWith = (feature: ServerFeature) => FIRST_VERSION[feature];

export const describeWith = (feature: ServerFeature) => (serverHas(feature) ? describe : describe.skip);
export const describeWithout = (feature: ServerFeature) => (serverHas(feature) ? describe.skip : describe);
export const itWith = (feature: ServerFeature) => (serverHas(feature) ? it : it.skip);
export const itWithout = (feature: ServerFeature) => (serverHas(feature) ? it.skip : it);
