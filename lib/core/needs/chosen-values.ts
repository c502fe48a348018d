// The checks of single values that the user has chosen, against the limits of the account and the server.
import type { Broker, NewStream, StreamState } from '../../broker/broker.js';
import { type AccountLimits, orNoLimit } from '../../broker/limits.js';
import { formatNanos } from '../../util/duration.js';
import { limitsFor } from '../topology/stream-creation.js';
import type { ConsumerNeed, StreamNeed } from './needs.js';

export function declarationProblems(account: readonly AccountLimits[], { config, isDeclared }: StreamNeed): string[] {
  const limits = limitsFor(account, config);
  if (!isDeclared || !limits) return [];
  const { name, max_consumers: consumers = -1, max_bytes: bytes = 1 } = config;
  return [
    consumers > limits.consumersPerStream &&
      `Stream ${name}: \`max_consumers\` is ${consumers}, but the account allows ${limits.consumersPerStream}. Lower or remove it.`,
    bytes <= 0 &&
      limits.requiresMaxBytes &&
      `Stream ${name}: \`max_bytes\` is ${bytes}, but the account requires a size. Set one, or remove the option.`,
  ].filter((problem) => problem !== false);
}

export async function duplicateWindowProblems(broker: Broker, missing: readonly StreamNeed[]): Promise<string[]> {
  const chosen = missing.filter(({ config, leeway }) => config.duplicate_window && !leeway.window);
  const longest = chosen[0] ? await broker.limits.duplicateWindow(chosen[0].config.name) : Infinity;
  return chosen
    .filter(({ config }) => config.duplicate_window! > longest)
    .map(
      ({ config }) =>
        `Stream ${config.name}: \`duplicate_window\` is ${formatNanos(config.duplicate_window!)}, but the server allows ${formatNanos(longest)}. Lower or remove it.`,
    );
}

export async function ackWindowProblems(
  broker: Broker,
  consumers: readonly ConsumerNeed[],
  account: readonly AccountLimits[],
  present: ReadonlyMap<string, StreamState | undefined>,
  configs: ReadonlyMap<string, NewStream>,
): Promise<string[]> {
  const ofAccount = account.length > 0 ? Math.max(...account.map(({ maxAckPending }) => maxAckPending)) : Infinity;
  const limitOf = (config: NewStream): number => orNoLimit(config.consumer_limits?.max_ack_pending);
  const limitOn = async (stream: string): Promise<number> => {
    const own = limitOf(configs.get(stream)!);
    // The server's limit can be read only through a stream that exists, and whose own limit does not hide it.
    const asked = [present.get(stream), ...present.values()].find((state) => state && limitOf(state.config) >= own);
    return Math.min(own, ofAccount, asked ? await broker.limits.ackWindow(asked.config.name) : Infinity);
  };
  const chosen = consumers.filter(({ plan }) => plan?.options.maxAckPending !== undefined);
  // The partitions of an ordered handler have equal windows.
  const perHandler = new Map(chosen.map((need) => [need.handler ?? need, need]));
  const limits = new Map<string, number>();
  const problems: string[] = [];
  for (const { stream, config, plan } of perHandler.values()) {
    // A consumer keeps a window that it had before a limit was lowered.
    const existing = present.get(stream) && (await broker.consumer(stream, config.durable_name));
    if (existing?.config.max_ack_pending === config.max_ack_pending) continue;
    const most = limits.get(stream) ?? (await limitOn(stream));
    limits.set(stream, most);
    if (config.max_ack_pending! <= most) continue;
    problems.push(
      `${plan!.label}: \`maxAckPending\` needs ${config.max_ack_pending} on one consumer, but NATS allows ${most}. Lower or remove it.`,
    );
  }
  return problems;
}
