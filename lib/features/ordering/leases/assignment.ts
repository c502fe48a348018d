/** For each partition, the worker that should have it. */
export type Assignment = readonly (string | null)[];

/**
 * How far `assign` rebalances:
 * - `orphans`: only assign the partitions that have no worker.
 * - `members`: a worker joined or left, so also even out the load, with as few moves as possible.
 * - `load`: also move and swap partitions between workers whose loads clearly differ.
 */
export type Rebalance = 'orphans' | 'members' | 'load';

/** Two workers' loads must differ by this fraction of the greater load before a partition moves for load alone. */
const TOLERANCE = 0.2;

interface Share {
  readonly worker: string;
  readonly partitions: number[];
  weight: number;
}

/** Spreads partitions over workers by weight, starting from the current assignment. Weights must be above zero. */
export function assign(
  current: Assignment,
  workers: readonly string[],
  weights: readonly number[],
  how: Rebalance,
): Assignment {
  if (workers.length === 0) return current.map(() => null);
  const shares = [...workers].sort().map((worker): Share => ({ worker, partitions: [], weight: 0 }));
  const give = (share: Share, partition: number): void => {
    share.partitions.push(partition);
    share.weight += weights[partition]!;
  };
  const move = (from: Share, to: Share, partition: number): void => {
    from.partitions.splice(from.partitions.indexOf(partition), 1);
    from.weight -= weights[partition]!;
    give(to, partition);
  };

  const orphans: number[] = [];
  current.forEach((worker, partition) => {
    const share = shares.find((each) => each.worker === worker);
    if (share) give(share, partition);
    else orphans.push(partition);
  });
  for (const partition of orphans.sort((a, b) => weights[b]! - weights[a]!)) give(lightestFirst(shares)[0]!, partition);

  // Each exchange narrows a gap, so the loop ends by itself. The bound only guards against rounding errors.
  for (let round = 0; how !== 'orphans' && round < current.length * 4; round++) {
    const exchange = nextExchange(shares, weights, how);
    if (!exchange) break;
    move(exchange.heavy, exchange.light, exchange.give);
    if (exchange.take !== undefined) move(exchange.light, exchange.heavy, exchange.take);
  }
  return current.map((_, partition) => shares.find(({ partitions }) => partitions.includes(partition))!.worker);
}

function lightestFirst(shares: readonly Share[]): Share[] {
  return [...shares].sort((a, b) => a.weight - b.weight);
}

interface Exchange {
  heavy: Share;
  light: Share;
  give: number;
  take?: number;
}

function nextExchange(shares: readonly Share[], weights: readonly number[], how: Rebalance): Exchange | undefined {
  const ranked = lightestFirst(shares);
  for (const heavy of ranked.toReversed()) {
    for (const light of ranked) {
      const gap = heavy.weight - light.weight;
      if (gap <= (how === 'load' ? heavy.weight * TOLERANCE : 0)) break;
      const shifted = ({ give, take }: Exchange): number => weights[give]! - (take === undefined ? 0 : weights[take]!);
      // Shifting nearly the whole gap would only reverse it, and a swap must be worth its two handovers.
      const best = (options: Exchange[], least: number): Exchange | undefined =>
        options
          .filter((option) => shifted(option) > least * gap && shifted(option) <= 0.75 * gap)
          .sort((a, b) => Math.abs(shifted(a) - gap / 2) - Math.abs(shifted(b) - gap / 2))[0];
      const moves = heavy.partitions.map((give) => ({ heavy, light, give }));
      const swaps = (): Exchange[] => moves.flatMap((each) => light.partitions.map((take) => ({ ...each, take })));
      const exchange = best(moves, 0) ?? (how === 'load' ? best(swaps(), 0.2) : undefined);
      if (exchange) return exchange;
    }
  }
  return undefined;
}
