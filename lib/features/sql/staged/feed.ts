import type { Feed, FeedListener, Message } from '../../../broker/broker.js';
import type { Clock } from '../../../util/clock.js';
import { IdleWaiters } from '../../../util/idle-waiters.js';
import { Loop } from '../../../util/loop.js';
import type { StagedMessage, StagedTable } from './table.js';

/** Rows that are due and cannot be claimed are being claimed by someone else. */
const SHORTEST_WAIT = 5;

export interface StagedFeedParts {
  readonly table: StagedTable;
  readonly listener: FeedListener;
  readonly clock: Clock;
  readonly pollInterval: number;
  /** How long a claim holds unless it is extended. */
  lease(): number;
  /** So many rows have left the table. */
  removed(count: number): void;
  onError(this: void, error: Error): void;
}

/** A row's next state: due after `delay`, or gone. */
interface Change {
  readonly message: StagedMessage;
  readonly delay?: number;
  readonly isRetry?: boolean;
}

/** The staged table as a feed, so that its rows take the same way as a consumer's messages. */
export class StagedFeed implements Feed {
  private readonly claims: Loop;
  private readonly writes: Loop;
  private changes = new Map<string, Change>();
  private beingWritten = 0;
  /** Before this time, no row is expected to be due. */
  private lookAt = -Infinity;
  private readonly written = new IdleWaiters(() => this.unconfirmed === 0);

  constructor(private readonly parts: StagedFeedParts) {
    this.claims = new Loop(parts.clock, () => this.claim(), parts.onError);
    this.writes = new Loop(parts.clock, () => this.write(), parts.onError);
    this.wake();
  }

  get unconfirmed(): number {
    return this.changes.size + this.beingWritten;
  }

  /** A row will be due in so many milliseconds. */
  expect(delay = 0): void {
    this.lookAt = Math.min(this.lookAt, this.parts.clock.now() + delay);
    this.wake();
  }

  wake(): void {
    this.claims.wake();
  }

  extend(message: Message): void {
    this.change({ message: message as StagedMessage, delay: this.parts.lease() });
  }

  /** Its attempt record goes with the row, so nobody needs to be told when that is done. */
  finish(message: Message): void {
    this.change({ message: message as StagedMessage });
    this.wake();
  }

  retry(message: Message, delay: number): void {
    this.change({ message: message as StagedMessage, delay, isRetry: true });
    this.wake();
  }

  stopPulling(): Promise<void> {
    return this.claims.stop();
  }

  /** Its row can be claimed again only while it is not removed. */
  isUnconfirmed({ deliveryCount }: Message): boolean {
    return deliveryCount > 1;
  }

  confirmed(): Promise<void> {
    return this.written.wait();
  }

  close(): void {
    void this.claims.stop();
    void this.writes.stop();
  }

  // A table has no open pulls and no settings, and is never made again under its workers.
  cancelPulls(): void {}
  reconfigure(): void {}
  disown(): void {}

  private async claim(): Promise<number> {
    const { table, listener, clock, pollInterval } = this.parts;
    if (clock.now() < this.lookAt) return this.lookAt - clock.now();
    const wanted = listener.demand(0);
    if (wanted <= 0) return Infinity;
    // What is expected while the claim runs is kept, as the claim may not have seen it.
    this.lookAt = Infinity;
    let wait = 0;
    try {
      const messages = await table.claim(wanted, this.parts.lease());
      for (const message of messages) listener.receive(message);
      if (messages.length < wanted) wait = Math.min(Math.max(await table.nextDue(), SHORTEST_WAIT), pollInterval);
    } finally {
      this.lookAt = Math.min(this.lookAt, clock.now() + wait);
    }
    return 0;
  }

  private change(change: Change): void {
    this.changes.set(`${change.message.epoch} ${change.message.key}`, change);
    this.writes.wake();
  }

  private async write(): Promise<number> {
    const batch = this.changes;
    this.changes = new Map();
    this.beingWritten = batch.size;
    const gone = [...batch.values()].flatMap(({ message, delay }) => (delay === undefined ? message : []));
    const postponed = [...batch.values()].filter((change): change is Required<Change> => change.delay !== undefined);
    try {
      if (gone.length > 0) await this.parts.table.remove(gone);
      if (postponed.length > 0) await this.parts.table.postpone(postponed);
    } catch (error) {
      this.changes = new Map([...batch, ...this.changes]);
      throw error;
    } finally {
      this.beingWritten = 0;
    }
    for (const { delay, isRetry } of postponed) if (isRetry) this.expect(delay);
    this.parts.removed(gone.length);
    this.written.check();
    return Infinity;
  }
}
