import type { Broker, StreamState } from '../../broker/broker.js';
import type { AccountLimits } from '../../broker/limits.js';
import { formatDuration, NANOS_PER_MILLI } from '../../util/duration.js';
import { mapBounded } from '../../util/map-bounded.js';
import { isAtLeast } from '../topology/server-version.js';
import { limitsFor } from '../topology/stream-creation.js';
import type { ConsumerNeed, Needs, StreamNeed } from './needs.js';
import { fitStorage } from './storage-fit.js';

const READS_AT_ONCE = 16;

/** How the needs fit into the limits of the account and the server. */
export interface Capacity {
  /** The needs, in which the missing streams have the storage and the size that the account leaves for them. */
  readonly fitted: Needs;
  /** What cannot be created. */
  readonly problems: string[];
  /** What the service can start without and cannot be created, and the changed defaults that a user should know of. */
  readonly warnings: string[];
}

type Shortage = Pick<Capacity, 'problems' | 'warnings'>;

/**
 * Checks that what is missing can be created, and changes nothing. Each total is read before the things that it counts,
 * so that one which another instance creates meanwhile is not counted twice.
 */
export async function checkCapacity(broker: Broker, needs: Needs): Promise<Capacity> {
  const account = await broker.limits.account();
  const local = needs.consumers.filter(({ api, plan }) => !api && !plan?.options.bind);
  const names = [...new Set([...needs.streams.map(({ config }) => config.name), ...local.map(({ stream }) => stream)])];
  const states = await mapBounded(names, (name) => broker.stream(name), READS_AT_ONCE);
  const present = new Map(names.map((name, index) => [name, states[index]]));
  const missing = needs.streams.filter(({ config }) => !present.get(config.name));

  const storage = fitStorage(account, missing, isAtLeast(broker.likelyVersion ?? '2.10', '2.15'));
  const shortages = [
    { problems: [...storage.problems, ...(await duplicateWindowProblems(broker, missing))], warnings: [] },
    ...account.map((limits) =>
      streamShortage(
        limits,
        missing.filter((need) => limitsFor(account, need.config) === limits),
      ),
    ),
  ];
  for (const [name, state] of present) {
    const config = state?.config ?? needs.streams.find((need) => need.config.name === name)?.config ?? { name };
    const limits = limitsFor(account, config);
    const most = Math.min(
      limits?.consumersPerStream ?? Infinity,
      config.max_consumers! > 0 ? config.max_consumers! : Infinity,
    );
    shortages.push(
      await consumerShortage(
        broker,
        local.filter(({ stream }) => stream === name),
        state,
        most,
      ),
    );
  }
  const fitOf = (need: StreamNeed): StreamNeed =>
    storage.streams.find(({ config }) => config.name === need.config.name) ?? need;
  return {
    fitted: { ...needs, streams: needs.streams.map(fitOf) },
    problems: [
      ...shortages.flatMap(({ problems }) => problems),
      ...(await ackWindowProblems(broker, local, account, present)),
    ],
    warnings: [
      ...shortages.flatMap(({ warnings }) => warnings),
      ...missing.flatMap((need) => noticeOf(need, fitOf(need)) ?? []),
    ],
  };
}

function streamShortage({ streams, maxStreams }: AccountLimits, missing: readonly StreamNeed[]): Shortage {
  return shortage(missing, maxStreams - streams, `the ${maxStreams} streams that the account allows`, (some) => {
    const names = some.map(({ config }) => config.name).join(', ');
    return `The service needs ${some.length} more stream(s) (${names}), but the account has ${streams} of the ${maxStreams} that it allows. Raise its limit, or remove other streams.`;
  });
}

async function consumerShortage(
  broker: Broker,
  needs: readonly ConsumerNeed[],
  state: StreamState | undefined,
  most: number,
): Promise<Shortage> {
  const count = state?.consumers ?? 0;
  const exists = async ({ stream, config }: ConsumerNeed): Promise<boolean> =>
    state !== undefined && (await broker.consumer(stream, config.durable_name)) !== undefined;
  const found = count + needs.length > most ? await mapBounded(needs, exists, READS_AT_ONCE) : [];
  const missing = needs.filter((_, index) => found[index] === false);
  return shortage(missing, most - count, `the ${most} consumers that the redrive stream may have`, (some) => {
    const owners = [...new Set(some.map(({ purpose }) => purpose))].join(', ');
    const fix = some[0]!.howToReduce ?? 'remove other consumers';
    return `Stream ${some[0]!.stream} needs ${some.length} more consumer(s) (${owners}), but has ${count} of the ${most} that \`max_consumers\` allows. Raise that limit, or ${fix}.`;
  });
}

/** What is created on first use causes only a warning, because the service can start without it. */
function shortage<Need extends StreamNeed | ConsumerNeed>(
  missing: readonly Need[],
  room: number,
  limit: string,
  describe: (some: readonly Need[]) => string,
): Shortage {
  if (missing.length <= Math.max(room, 0)) return { problems: [], warnings: [] };
  const isFatal = missing.filter(({ isOnDemand }) => !isOnDemand).length > Math.max(room, 0);
  if (isFatal) return { problems: [describe(missing)], warnings: [] };
  return { problems: [], warnings: [`A redrive will fail, because it needs more than ${limit}. Raise that limit.`] };
}

async function duplicateWindowProblems(broker: Broker, missing: readonly StreamNeed[]): Promise<string[]> {
  const chosen = missing.filter(({ config, leeway }) => config.duplicate_window && !leeway.window);
  const longest = chosen[0] ? await broker.limits.duplicateWindow(chosen[0].config.name) : Infinity;
  const inWords = (nanos: number): string => formatDuration(nanos / NANOS_PER_MILLI);
  return chosen
    .filter(({ config }) => config.duplicate_window! > longest)
    .map(
      ({ config }) =>
        `Stream ${config.name}: \`duplicate_window\` is ${inWords(config.duplicate_window!)}, but the server allows ${inWords(longest)}. Lower or remove it.`,
    );
}

/** The server's own limit can be read only through a stream that exists. */
async function ackWindowProblems(
  broker: Broker,
  consumers: readonly ConsumerNeed[],
  account: readonly AccountLimits[],
  present: ReadonlyMap<string, StreamState | undefined>,
): Promise<string[]> {
  const ofAccount = account.length > 0 ? Math.max(...account.map(({ maxAckPending }) => maxAckPending)) : Infinity;
  const unlimited = [...present.values()].find(
    (state) => state && (state.config.consumer_limits?.max_ack_pending ?? 0) <= 0,
  );
  const byHandler = new Map(consumers.map((need) => [need.handler, need]));
  const problems: string[] = [];
  for (const { stream, config, plan } of byHandler.values()) {
    if (plan?.options.maxAckPending === undefined) continue;
    // A consumer keeps a window that it had before a limit was lowered.
    const existing = present.get(stream) && (await broker.consumer(stream, config.durable_name));
    if (existing?.config.max_ack_pending === config.max_ack_pending) continue;
    const asked = (present.get(stream) ?? unlimited)?.config.name;
    const most = Math.min(ofAccount, asked ? await broker.limits.ackWindow(asked) : Infinity);
    if (config.max_ack_pending! <= most) continue;
    problems.push(
      `${plan.label}: \`maxAckPending\` needs ${config.max_ack_pending} on one consumer, but NATS allows ${most}. Lower or remove it.`,
    );
  }
  return problems;
}

function noticeOf(need: StreamNeed, { config }: StreamNeed): string | undefined {
  const changes = [
    config.storage !== need.config.storage && 'is in memory, because the account has no file storage',
    need.isDeclared &&
      config.max_bytes !== need.config.max_bytes &&
      `is limited to ${config.max_bytes} bytes, because the account requires \`max_bytes\`, and then ` +
        (config.discard === 'new' ? 'refuses new messages' : 'drops old messages'),
  ].filter(Boolean);
  return changes.length > 0 ? `Stream ${config.name} ${changes.join(', and ')}.` : undefined;
}
