import { Queue } from '../../util/queue.js';

/** A group, as `Turns` sees it. */
export interface TurnTaker {
  /** Set by `Turns`. */
  isInLine: boolean;
  readonly canStart: boolean;
  /** Starts one message. `Turns.release` must follow when it has run. */
  start(): void;
}

/** Gives one handler's concurrency slots to its groups in turn, whichever partitions they are in. */
export class Turns {
  /** How many turns were taken so far. */
  taken = 0;
  private readonly line = new Queue<TurnTaker>();

  constructor(private free: number) {}

  /** Puts the group at the end of the line, if it can start a message and is not in line already. */
  offer(group: TurnTaker): void {
    this.join(group);
    this.startNext();
  }

  release(): void {
    this.free++;
    this.startNext();
  }

  private join(group: TurnTaker): void {
    if (group.isInLine || !group.canStart) return;
    group.isInLine = true;
    this.line.push(group);
  }

  private startNext(): void {
    while (this.free > 0 && this.line.size > 0) {
      const group = this.line.shift()!;
      group.isInLine = false;
      if (!group.canStart) continue;
      this.free--;
      this.taken++;
      group.start();
      this.join(group);
    }
  }
}
