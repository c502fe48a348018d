import type { Broker, NewStream, StreamState } from '../../broker/broker.js';
import { type AccountLimits, orNoLimit } from '../../broker/limits.js';
import { mapBounded } from '../../util/map-bounded.js';
import { isAtLeast } from '../topology/server-version.js';
import { STEPS_AT_ONCE } from '../topology/step.js';
import { hasSize, limitsFor } from '../topology/stream-creation.js';
import { ackWindowProblems, declarationProblems, duplicateWindowProblems } from './chosen-values.js';
import type { ConsumerNeed, Needs, StreamNeed } from './needs.js';
import { afterShrinking, fitStorage, type StorageFit } from './storage-fit.js';

/** How the needs fit into the limits of the account and the server. */
export interface Capacity {
  /**
   * The needs, in which the missing streams have the storage and the size that the account leaves for them. A stream
   * that there is only a warning for is left out.
   */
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
  const reported = await broker.limits.account();
  const local = needs.consumers.filter(({ api, plan }) => !api && !plan?.options.bind);
  const names = [...new Set([...needs.streams.map(({ config }) => config.name), ...local.map(({ stream }) => stream)])];
  const states = await mapBounded(names, (name) => broker.stream(name), STEPS_AT_ONCE);
  const present = new Map(names.map((name, index) => [name, states[index]]));
  const missing = needs.streams.filter(({ config }) => !present.get(config.name));
  const configs = new Map(names.map((name) => [name, nextConfig(needs, name, present.get(name))]));
  const resized = states.flatMap((state) =>
    state ? [{ from: state.config, to: configs.get(state.config.name)! }] : [],
  );
  const account = afterShrinking(reported, resized);

  const room = fitStreams(account, missing, isAtLeast(broker.likelyVersion ?? '2.10', '2.15'));
  const shortages: Shortage[] = [room];
  for (const [name, config] of configs) {
    const most = Math.min(limitsFor(account, config)?.consumersPerStream ?? Infinity, orNoLimit(config.max_consumers));
    const consumers = local.filter(({ stream }) => stream === name);
    shortages.push(await consumerShortage(broker, consumers, present.get(name), most));
  }
  const fitOf = (need: StreamNeed): StreamNeed =>
    room.streams.find(({ config }) => config.name === need.config.name) ?? need;
  return {
    fitted: { ...needs, streams: needs.streams.filter((need) => !room.leftOut.includes(need)).map(fitOf) },
    problems: [
      ...shortages.flatMap(({ problems }) => problems),
      ...missing.flatMap((need) => declarationProblems(account, need)),
      ...(await duplicateWindowProblems(broker, missing)),
      ...(await ackWindowProblems(broker, local, account, present, configs)),
    ],
    warnings: [
      ...shortages.flatMap(({ warnings }) => warnings),
      ...missing.flatMap((need) => noticeOf(need, fitOf(need)) ?? []),
    ],
  };
}

/** Returns the configuration that the stream will have once the needs are applied. */
function nextConfig({ streams }: Needs, name: string, state: StreamState | undefined): NewStream {
  const need = streams.find(({ config }) => config.name === name);
  return state ? { ...state.config, ...need?.wantedOn(state) } : (need?.config ?? { name });
}

/**
 * Fits the missing streams into the account. One that is created on first use, and has no size from an option, is left
 * out if only the others fit. It would otherwise be created at start, and take the place of one that a handler needs.
 */
function fitStreams(
  account: readonly AccountLimits[],
  missing: readonly StreamNeed[],
  countsNewReplicas: boolean,
): Shortage & { streams: StreamNeed[]; leftOut: StreamNeed[] } {
  const fit = (some: readonly StreamNeed[]): StorageFit & { exceeded: AccountLimits | undefined } => {
    const { streams, problems } = fitStorage(account, some, countsNewReplicas);
    const namesIn = (limits: AccountLimits): string[] =>
      some.filter(({ config }) => limitsFor(account, config) === limits).map(({ config }) => config.name);
    const exceeded = account.filter((each) => namesIn(each).length > Math.max(each.maxStreams - each.streams, 0));
    const counts = exceeded.map(
      (limits) =>
        `The service needs ${namesIn(limits).length} more stream(s) (${namesIn(limits).join(', ')}), but the account has ${limits.streams} of the ${limits.maxStreams} that it allows. Raise its limit, or remove other streams.`,
    );
    return { streams, problems: [...problems, ...counts], exceeded: exceeded[0] };
  };
  const all = fit(missing);
  const leftOut = missing.filter(({ isOnDemand, config }) => isOnDemand && !hasSize(config));
  const others = fit(missing.filter((need) => !leftOut.includes(need)));
  if (all.problems.length === 0 || others.problems.length > 0) return { ...all, warnings: [], leftOut: [] };
  const lack = all.exceeded ? `than the ${all.exceeded.maxStreams} streams that` : 'storage than';
  return { ...others, warnings: [redriveWarning(`${lack} the account allows`)], leftOut };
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
  const found = count + needs.length > most ? await mapBounded(needs, exists, STEPS_AT_ONCE) : [];
  const missing = needs.filter((_, index) => found[index] === false);
  if (missing.length <= Math.max(most - count, 0)) return { problems: [], warnings: [] };
  if (missing.every(({ isOnDemand }) => isOnDemand)) {
    return { problems: [], warnings: [redriveWarning(`than the ${most} consumers that the redrive stream may have`)] };
  }
  const owners = [...new Set(missing.map(({ purpose }) => purpose))].join(', ');
  const { stream, howToReduce = 'remove other consumers' } = missing[0]!;
  const problem = `Stream ${stream} needs ${missing.length} more consumer(s) (${owners}), but has ${count} of the ${most} that \`max_consumers\` allows. Raise that limit, or ${howToReduce}.`;
  return { problems: [problem], warnings: [] };
}

function redriveWarning(lack: string): string {
  return `A redrive will fail, because it needs more ${lack}. Raise that limit.`;
}

function noticeOf(need: StreamNeed, { config }: StreamNeed): string | undefined {
  const changes = [
    config.storage !== need.config.storage && 'is in memory, because the account has no file storage',
    need.isDeclared &&
      config.max_bytes !== need.config.max_bytes &&
      `is limited to at most ${config.max_bytes} bytes, because the account requires \`max_bytes\`, and then ` +
        (config.discard === 'new' ? 'refuses new messages' : 'drops old messages'),
  ].filter(Boolean);
  return changes.length > 0 ? `Stream ${config.name} ${changes.join(', and ')}.` : undefined;
}
