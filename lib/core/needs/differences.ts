import { type Broker, failedWith, type StreamState } from '../../broker/broker.js';
import { mapBounded } from '../../util/map-bounded.js';
import { covers } from '../../util/subject.js';
import { show } from '../../util/text.js';
import { STEPS_AT_ONCE } from '../topology/step.js';
import { hasSize } from '../topology/stream-creation.js';
import { streamChanges } from '../topology/streams.js';
import type { ConsumerNeed, Needs, StreamNeed } from './needs.js';

/** One stream or consumer that is not as the service needs it. */
export interface Difference {
  readonly kind: 'stream' | 'consumer';
  readonly name: string;
  /** The stream of a consumer. */
  readonly stream?: string;
  readonly purpose: string;
  readonly state: 'missing' | 'different' | 'unreadable';
  readonly details: readonly string[];
}

type Finding = Pick<Difference, 'state' | 'details'> | undefined;

/** Compares the needs with the server, and changes nothing. */
export async function findDifferences(broker: Broker, { streams, consumers }: Needs): Promise<Difference[]> {
  const ofStream = async (need: StreamNeed): Promise<Difference[]> => {
    const found = await orUnreadable(compareStream(broker, need));
    return found ? [{ kind: 'stream', name: need.config.name, purpose: need.purpose, ...found }] : [];
  };
  const ofConsumer = async (need: ConsumerNeed): Promise<Difference[]> => {
    const { config, stream, purpose } = need;
    const found = await orUnreadable(compareConsumer(broker, need));
    return found ? [{ kind: 'consumer', name: config.durable_name, stream, purpose, ...found }] : [];
  };
  const lasting = consumers.filter(({ plan }) => !plan?.instanceOf);
  return [
    ...(await mapBounded(streams, ofStream, STEPS_AT_ONCE)),
    ...(await mapBounded(lasting, ofConsumer, STEPS_AT_ONCE)),
  ].flat();
}

export function describeDifference({ kind, name, stream, purpose, state, details }: Difference): string {
  const what = kind === 'stream' ? `Stream ${name}` : `Consumer ${name} on stream ${stream}`;
  const how = details.map((detail) => detail.replace(/\.$/, '')).join('; ');
  return `${what} (${purpose}) is ${state}${how && `: ${how}`}.`;
}

async function compareStream(broker: Broker, need: StreamNeed): Promise<Finding> {
  const present = await broker.stream(need.config.name);
  if (!present) return { state: 'missing', details: [] };
  const wanted = need.wantedOn(present);
  const keepsSize =
    !need.isDeclared && wanted.max_bytes === -1 && hasSize(present.config) && (await mayRequireSize(broker));
  const { changed, changes } = streamChanges(
    present.config,
    { ...wanted, ...(keepsSize && { max_bytes: present.config.max_bytes }) },
    broker.domain,
  );
  // A window of 0 asks for the server's default, which it then reports as a number.
  const certain = changes.filter((_, index) => changed[index] !== 'duplicate_window' || wanted.duplicate_window !== 0);
  return differentIfAny([...certain.map((change) => `change ${change}`), ...flawsOf(need, present)]);
}

async function mayRequireSize(broker: Broker): Promise<boolean> {
  const account = await broker.limits.account();
  return account.length === 0 || account.some(({ requiresMaxBytes }) => requiresMaxBytes);
}

/** Describes what keeps the library from using the stream safely, and that only its owner can correct. */
function flawsOf({ essentials, config: { name } }: StreamNeed, { config }: StreamState): string[] {
  if (!essentials) return [];
  const { subjects = [], ...fields } = essentials;
  const lacking = subjects.filter((subject) => !config.subjects?.some((own) => covers(own, subject)));
  const dropsOld = config.discard === 'old' && (config.max_bytes > 0 || config.max_msgs > 0);
  const flaws = [
    ...lacking.map((subject) => `add the subject ${show(subject)}`),
    ...streamChanges(config, { name, ...fields, ...(dropsOld && { discard: 'new' }) }, undefined).changes.map(
      (change) => `change ${change}`,
    ),
  ];
  return flaws.map((flaw) => `${flaw} yourself, as \`apply\` does not`);
}

async function compareConsumer(broker: Broker, need: ConsumerNeed): Promise<Finding> {
  const { api, stream, config, plan } = need;
  try {
    const present = await (api ? broker.external(api) : broker).consumer(stream, config.durable_name);
    if (present) return differentIfAny(await need.differences(present));
    return { state: 'missing', details: plan?.options.bind ? ['it is bound, so `apply` does not create it'] : [] };
  } catch (error) {
    // Another JetStream may be out of reach. That keeps no service from starting, and its health check reports it.
    if (api && failedWith(error, 'unavailable', 'no-responders')) return undefined;
    throw error;
  }
}

function differentIfAny(details: readonly string[]): Finding {
  return details.length > 0 ? { state: 'different', details } : undefined;
}

function orUnreadable(comparison: Promise<Finding>): Promise<Finding> {
  return comparison.catch((error: unknown) => {
    if (!failedWith(error, 'denied')) throw error;
    return { state: 'unreadable', details: [error.message] };
  });
}
