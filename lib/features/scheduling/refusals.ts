import { type Broker, BrokerError, failedWith, type IsNeeded, type StreamConfig } from '../../broker/broker.js';
import { TTL_DISABLED } from '../../broker/timing-headers.js';
import { filtersOf } from '../../core/topology/consumers.js';
import { carrierFilter } from '../../core/topology/names.js';
import { isAtLeast } from '../../core/topology/server-version.js';
import { formatDuration, NANOS_PER_MILLI } from '../../util/duration.js';
import { messageOf } from '../../util/error-text.js';
import { covers, overlaps } from '../../util/subject.js';
import type { Timing } from './timing.js';
import { TTL_SINCE } from './ttl-support.js';

type Option = Timing['option'];

const FIRST_VERSION: Record<Option, string> = {
  ttl: TTL_SINCE,
  delay: '2.12',
  at: '2.12',
  timer: '2.14',
  cancel: '2.14',
};

/** Returns the server's message for a refusal, or a clearer one if the server's does not name the fix. */
export function refusalOf(error: unknown): string {
  return failedWith(error, TTL_DISABLED) ? lacksTtl('that holds this subject') : messageOf(error);
}

export function refuseOld(option: Option, version: string | undefined): void {
  const since = FIRST_VERSION[option];
  if (version === undefined || isAtLeast(version, since)) return;
  const fix = option === 'cancel' ? 'Upgrade that server' : 'Upgrade that server or remove the option';
  refuse(`\`${option}\` needs nats-server ${since} or later, but its stream is on ${version}. ${fix}`);
}

/** Throws if the stream cannot do what the option asks, for any message. */
export async function refuseUnfitStream(broker: Broker, config: StreamConfig, option: Option): Promise<void> {
  if (option === 'ttl') return config.allow_msg_ttl ? undefined : refuse(lacksTtl(config.name));
  const problem = scheduleProblem(config, option) ?? (await consumerProblem(broker, config));
  if (problem) refuse(problem);
}

/** Throws if the stream, which allows schedules, cannot keep or expire this message. */
export function refuseUnfitMessage(config: StreamConfig, { option, dueAt, expires }: Timing, now: number): void {
  const maxAge = config.max_age / NANOS_PER_MILLI;
  if (maxAge > 0 && dueAt !== undefined && dueAt - now + 1000 > maxAge) {
    const end = option === 'delay' ? 'its `delay` is over' : 'it is due';
    refuse(
      `stream ${config.name} has a \`max_age\` of ${formatDuration(maxAge)}, and would drop the message before ${end}. ` +
        'Raise `max_age` or shorten the delay',
    );
  }
  if (expires && !config.allow_msg_ttl) refuse(lacksTtl(config.name));
}

function scheduleProblem(config: StreamConfig, option: Option): string | undefined {
  const { name, subjects, subject_transform: transform } = config;
  const carriers = carrierFilter(name);
  if (config.retention === 'interest') {
    return `\`${option}\` cannot be used on stream ${name}, whose interest retention would drop the waiting message. Use limits or work-queue retention`;
  }
  if (!config.allow_msg_schedules || !subjects.some((filter) => covers(filter, carriers))) {
    return (
      `\`${option}\` needs stream ${name} to have \`allow_msg_schedules: true\` and the subject ${carriers}. Declare that option ` +
      "in JetStreamModule's `streams`, which adds the subject, or set both on the server"
    );
  }
  if (transform && overlaps(transform.src || '>', carriers)) {
    return `\`${option}\` cannot be used on stream ${name}, whose \`subject_transform\` also renames ${carriers}. Give it a narrower \`src\``;
  }
  return undefined;
}

async function consumerProblem(broker: Broker, { name, retention }: StreamConfig): Promise<string | undefined> {
  if (retention !== 'workqueue') return undefined;
  const mayOverlap: IsNeeded = ({ config }) =>
    !config || filtersOf(config).some((filter) => overlaps(filter, carrierFilter(name)));
  const overlapping = (await broker.consumers(name, mayOverlap)).find(mayOverlap);
  return (
    overlapping &&
    `the consumer ${overlapping.name} of the work queue ${name} also takes ${carrierFilter(name)}, and so would remove the message ` +
      'before it is due. Give the consumer a narrower filter'
  );
}

function lacksTtl(stream: string): string {
  return `\`ttl\` needs the stream ${stream} to have \`allow_msg_ttl: true\`. Declare that in JetStreamModule's \`streams\`, or set it on the server`;
}

function refuse(reason: string): never {
  throw new BrokerError('refused', reason);
}
