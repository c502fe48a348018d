/** Beyond this many groups, the one that failed longest ago is forgotten. */
const MAX_REMEMBERED = 10_000;

interface Failing {
  readonly failures: number;
  readonly lastCall: number;
  isToBlame: boolean;
}

/** The groups whose latest call failed. One tenant's fault, such as a revoked key, must not stop all the others. */
export class FailingGroups {
  private readonly groups = new Map<string, Failing>();

  constructor(
    /** How many failures in a row open the breaker. */
    private readonly threshold: number,
  ) {}

  /** Returns the number of the group's latest failed call, or 0. The group with the lowest makes the best probe. */
  lastCallOf(group: string): number {
    return this.groups.get(group)?.lastCall ?? 0;
  }

  /** Records the failure, and returns true if it may be a sign of an outage. */
  failed(group: string, lastCall: number): boolean {
    const { failures = 0, isToBlame = false } = this.groups.get(group) ?? {};
    this.groups.delete(group);
    this.groups.set(group, { failures: failures + 1, lastCall, isToBlame });
    if (this.groups.size > MAX_REMEMBERED) this.groups.delete(this.groups.keys().next().value!);
    return !isToBlame;
  }

  succeeded(group: string): void {
    this.groups.delete(group);
  }

  /** Is called when the breaker closes. A group that failed enough to open it by itself cannot do so again. */
  blameRemaining(): void {
    for (const group of this.groups.values()) group.isToBlame ||= group.failures >= this.threshold;
  }
}
