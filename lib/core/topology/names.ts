import { digest } from '../../util/text.js';

// Every name here is stored on users' servers, and described in docs/formats.md. The 1 is the format's version.

export const SERVICE_METADATA = 'njs.service';
export const BROADCAST_METADATA = 'njs.broadcast';
export const FORMAT_METADATA = 'njs.format';
export const FORMER_FILTERS_METADATA = 'njs.former-filters';
export const LAYOUT_METADATA = 'njs.layout';
export const ORIGIN_CREATED_METADATA = 'njs.origin-created';
export const COPY_ID_METADATA = 'njs.copy-id';
export const WINDOW_CLOSED_METADATA = 'njs.window-closed';
export const FORMAT = '1';

/** Returns a readable consumer name. The hash tells `a.b`, `a_b` and `a.*` apart. */
export function derivedConsumerName(service: string, filter: string): string {
  const slug = filter
    .split('.')
    .map((token) => (token === '*' ? 'any' : token === '>' ? 'all' : token.replace(/[^A-Za-z0-9_-]/g, '')))
    .join('_');
  return `${service}-${slug.slice(0, 64)}-${digest(12, service, filter)}`;
}

export function attemptsBucket(service: string): string {
  return `njs1-attempts-${service}`;
}

export function idempotencyBucket(service: string): string {
  return `njs1-idempotency-${service}`;
}

export function deadLetterStream(service: string): string {
  return `njs1-dead-${service}`;
}

export function deadLetterSubjectPrefix(service: string): string {
  return `_NJS1.dead.${service}`;
}

export function controlBucket(service: string): string {
  return `njs1-control-${service}`;
}

export function redriveStream(service: string): string {
  return `njs1-redrive-${service}`;
}

export function redriveSubjectPrefix(service: string): string {
  return `_NJS1.redrive.${service}`;
}

/** The subject that tells workers that one of their handlers has a new consumer on the redrive stream. */
export function redriveNudgeSubject(service: string): string {
  return `_NJS1.nudge.${service}.redrive`;
}

export function orderBucket(service: string): string {
  return `njs1-order-${service}`;
}

export function orderStream(service: string, consumer: string): string {
  return `njs1-partitions-${service}-${digest(16, consumer)}`;
}

/** With no `consumer`, returns a filter for all of the service's consumers. */
export function orderStreamSubject(service: string, consumer?: string): string {
  return `_NJS1.partitions.${service}.${consumer === undefined ? '*' : digest(16, consumer)}`;
}

export function backlogStream(service: string): string {
  return `njs1-backlog-${service}`;
}

export function backlogSubjectPrefix(service: string): string {
  return `_NJS1.backlog.${service}`;
}

export function nudgeSubject(service: string, consumer: string): string {
  return `_NJS1.nudge.${service}.${digest(16, consumer)}`;
}

/** The consumer on a work-queue or interest stream that fills an ordered handler's partition stream. */
export function orderSourceConsumer(service: string, consumer: string): string {
  return `njs1-source-${service}-${digest(16, consumer)}`;
}

/**
 * The subject that a sourcing consumer pushes to. Subjects cross leaf node links, so the copy's domain separates sites
 * that declare the same streams. Between accounts, the subject must be under the exported prefix.
 */
export function sourceDeliverSubject(identity: string[], exported?: string): string {
  return `${exported ? `${exported}.njs1` : '_NJS1.source'}.${digest(32, ...identity)}`;
}

/** Names both the stream that keeps a bound consumer's advisories and the consumer that reads them. */
export function advisoryName(stream: string, consumer: string): string {
  return `njs1-advisories-${digest(16, stream, consumer)}`;
}

export function advisorySubject(stream: string, consumer: string): string {
  return `$JS.EVENT.ADVISORY.CONSUMER.MAX_DELIVERIES.${stream}.${consumer}`;
}

const CARRIER_PREFIX = '_NJS1.delayed.';

/**
 * The subjects on which a stream keeps delayed messages until they are due. They are outside its declared subjects, and
 * so outside its handlers' filters.
 */
export function carrierFilter(stream: string): string {
  return `${CARRIER_PREFIX}${stream}.*`;
}

/** Each delayed message has its own subject, because the server keeps one schedule for each subject. */
export function carrierSubject(stream: string, subject: string, id: string): string {
  return `${CARRIER_PREFIX}${stream}.${digest(32, subject, id)}`;
}

/** The subject on which a named timer waits. Its digest has three parts, so it is never that of a `carrierSubject`. */
export function timerSubject(stream: string, subject: string, timer: string): string {
  return `${CARRIER_PREFIX}${stream}.${digest(32, 'timer', subject, timer)}`;
}

/** The subject of the empty messages that changes of timers leave. The stream keeps only the last. */
export function markerSubject(stream: string): string {
  return `${CARRIER_PREFIX}${stream}.marker`;
}

/** Returns true for a subject that `carrierSubject` or `timerSubject` made. A copy of the stream may have put a prefix before it. */
export function isCarrier(subject: string): boolean {
  return subject.includes(CARRIER_PREFIX) && /(^|\.)_NJS1\.delayed\.[^.]+\.[0-9a-f]{32}$/.test(subject);
}

/** Returns true if the subject belongs to the transport or the server, rather than to a user. */
export function isOwnSubject(subject: string): boolean {
  return /^(_NJS1\.|\$KV\.njs1-|\$JS\.)/.test(subject);
}
