/** How often it is decided which groups move their messages to their backlogs. */
export const REVIEW_INTERVAL = 250;
/** From this many starts a second, running the messages ahead of a group is about as quick as moving them aside. */
const FAST_RATE = 2000;
/** What a group may keep while it only waits for its turn. Moving so few would cost more than it frees. */
const FEW = 4;

export interface Pace {
  /** The messages that the group started from memory since the last review, per second. */
  readonly rate: number;
  /** The starts of the whole handler in this process, per second. */
  readonly handlerRate: number;
  /** True if the group is at one of its own limits, or is paused. */
  readonly isLimited: boolean;
  /** True if older messages of the group wait in its backlog. */
  readonly isBehind: boolean;
}

/**
 * Returns how many messages a waiting group may keep in memory. They take room in the partition's prefetch, so other
 * groups' messages stay in the stream behind them. But a message that moves to the backlog costs five more requests.
 */
export function allowanceOf({ rate, handlerRate, isLimited, isBehind }: Pace): number {
  const seconds = handlerRate >= FAST_RATE && !isLimited ? 1 : 0.1;
  return Math.max(Math.floor(rate * seconds), isLimited || isBehind ? 0 : FEW);
}
