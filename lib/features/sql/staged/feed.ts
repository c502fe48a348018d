import type { Feed, FeedListener, Message } from '../../../broker/broker.js';
import type { Clock } from '../../../util/clock.js';
import { IdleWaiters } from '../../../util/idle-waiters.js';
import { Loop } from '../../../util/loop.js';
import type { StagedMessage, StagedTable } from './table.js';

/** The shortest wait between claims. If a row is due but cannot be claimed, another worker is claiming it. */
const SHORTEST_WAIT = 5;
const MAX_CLAIM_BYTES = 4 * 1024 * 1024;

export interface StagedFeedParts {
  readonly table: StagedTable;
  readonly listener: FeedListener;
  readonly clock: Clock;
  readonly pollInterval: number;
  /** How long a claim lasts unless it is extended. */
  claimDuration(): number;
  /** Called with the number of rows that were removed from the table. */
  removed(count: number): void;
  onError(this: void, error: Error): void;
}

/** A row's next state: due after `delay`, or removed if there is no `delay`. */
interface Change {
  readonly message: StagedMessage;
  readonly delay?: number;
  readonly isRetry?: boolean;
}

/** Presents the staged table as a feed, so that its rows take the same path as a consumer's messages. */
export class StagedFeed implements Feed {
  private readonly claims: Loop;
  private readonly writes: Loop;
  private changes = new Map<string, Change>();
  private beingWritten = 0;
  /** Before this time, no row is expected to be due. */
  private nextClaimAt = -Infinity;
  private stopBorrowing = (): void => {};
  /** The size of the last claim's largest row. A smaller loan would be exceeded by the next such row. */
  private largestRow = 1;
  private readonly written = new IdleWaiters(() => this.unconfirmed === 0);

  constructor(private readonly parts: StagedFeedParts) {
    this.claims = new Loop(parts.clock, () => this.claim(), parts.onError);
    this.writes = new Loop(parts.clock, () => this.write(), parts.onError);
    this.wake();
  }

  get unconfirmed(): number {
    return this.changes.size + this.beingWritten;
  }

  /** Tells the feed that a row will be due in `delay` milliseconds. */
  expect(delay = 0): void {
    this.nextClaimAt = Math.min(this.nextClaimAt, this.parts.clock.now() + delay);
    this.wake();
  }

  wake(): void {
    this.claims.wake();
  }

  extend(message: Message): void {
    this.change({ message: message as StagedMessage, delay: this.parts.claimDuration() });
  }

  /** Removes the row. Its attempt record is part of the row, so no confirmation callback is needed. */
  finish(message: Message): void {
    this.change({ message: message as StagedMessage });
    this.wake();
  }

  retry(message: Message, delay: number): void {
    this.change({ message: message as StagedMessage, delay, isRetry: true });
    this.wake();
  }

  stopPulling(): Promise<void> {
    this.stopBorrowing();
    return this.claims.stop();
  }

  /** True for any redelivery, because a row can be claimed again only if it was not removed. */
  isUnconfirmed({ deliveryCount }: Message): boolean {
    return deliveryCount > 1;
  }

  confirmed(): Promise<void> {
    return this.written.wait();
  }

  close(): void {
    void this.stopPulling();
    void this.writes.stop();
  }

  // A table has no open pulls and no settings, and is never recreated while its workers run.
  cancelPulls(): void {}
  reconfigure(): void {}
  disown(): void {}

  private async claim(): Promise<number> {
    const { table, listener, clock, pollInterval } = this.parts;
    if (clock.now() < this.nextClaimAt) return this.nextClaimAt - clock.now();
    if (listener.demand(0) <= 0) return Infinity;
    const bytes = await this.borrow();
    if (bytes === 0) return Infinity;
    // The time is reset before the claim, so that an `expect` during it is kept. The claim may not see that row.
    this.nextClaimAt = Infinity;
    let wait = 0;
    try {
      const wanted = listener.demand(0);
      const messages = wanted > 0 ? await table.claim(wanted, bytes, this.parts.claimDuration()) : [];
      for (const message of messages) listener.receive(message);
      this.largestRow = messages.reduce((largest, { size }) => Math.max(largest, size), 1);
      const isFull = messages.length >= wanted || messages.reduce((sum, { size }) => sum + size, 0) >= bytes;
      if (!isFull) wait = Math.min(Math.max(await table.nextDue(), SHORTEST_WAIT), pollInterval);
    } finally {
      listener.bytes.requested -= bytes;
      listener.bytes.freed();
      this.nextClaimAt = Math.min(this.nextClaimAt, clock.now() + wait);
    }
    return 0;
  }

  /** Resolves with the bytes that the budget lends for one claim, or with 0 if the feed stops first. */
  private borrow(): Promise<number> {
    const { bytes } = this.parts.listener;
    return new Promise((resolve) => {
      const withdraw = bytes.borrow(this.largestRow, Math.max(this.largestRow, MAX_CLAIM_BYTES), (lent) => {
        bytes.requested += lent;
        resolve(lent);
      });
      this.stopBorrowing = () => {
        withdraw();
        resolve(0);
      };
    });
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
