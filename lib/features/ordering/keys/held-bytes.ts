/** The unsettled messages of one waiting key. */
export interface Holding {
  readonly bytes: number;
  /** Identifies the key's handler. */
  readonly handler: object;
  /** Moves the messages to the key's backlog. */
  moveOut(): void;
}

/** Limits the bytes of the unsettled messages that waiting keys hold, so that they never use up a consumer's budget. */
export class HeldBytes {
  private total = 0;
  /** Longest waiting first. */
  private readonly holdings = new Set<Holding>();

  /** Adds a holding. While the total is above the limit, the longest waiting one is moved out. */
  add(holding: Holding, limit: number): void {
    if (holding.bytes > limit) return holding.moveOut();
    this.holdings.add(holding);
    this.total += holding.bytes;
    while (this.total > limit) this.moveOut(this.holdings.values().next().value!);
  }

  remove(holding: Holding): void {
    if (this.holdings.delete(holding)) this.total -= holding.bytes;
  }

  moveOutAllOf(handler: object): void {
    for (const holding of this.holdings) if (holding.handler === handler) this.moveOut(holding);
  }

  private moveOut(holding: Holding): void {
    this.remove(holding);
    holding.moveOut();
  }
}
