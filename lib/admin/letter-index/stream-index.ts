import { ApiCode, type Broker, failedWith, type StoredMessage, type StreamState } from '../../broker/broker.js';
import { scan } from '../../broker/scan.js';
import type { Clock } from '../../util/clock.js';

/** How long one read may keep callers with an earlier deadline waiting. */
const SLICE = 200;

/** What a `StreamIndex` keeps of which messages. */
export interface IndexSource<Key, Row> {
  readonly stream: string;
  readonly filter: string;
  /** The size of the largest message. Default `max_payload`. */
  readonly largest?: number;
  /** The most memory that the rows may take. */
  readonly maxBytes: number;
  keyOf(message: StoredMessage): Key;
  rowOf(message: StoredMessage): Promise<Row>;
  bytesOf(row: Row): number;
  /**
   * Returns the keys of the rows whose messages are gone, or `undefined` if only reading all again can tell. It is called
   * when the stream has lost messages since the last call.
   */
  findRemoved(state: StreamState, rows: ReadonlyMap<Key, Row>): Promise<Iterable<Key> | undefined>;
}

/** How far an index must have read to hold what the stream held at some moment. */
export interface Goal {
  readonly pass: number;
  readonly upTo: number;
}

/** Keeps a small row for each message of a stream, and follows the stream's changes on demand. Callers can share it. */
export class StreamIndex<Key, Row extends { readonly entry: number }> {
  /** In the order in which their keys first appeared. */
  readonly rows = new Map<Key, Row>();
  /** Every message up to this sequence has a row. */
  covered = 0;
  /** True if the messages after `covered` do not fit. */
  isFull = false;
  /** The stream at the last `check`. */
  state: StreamState | undefined;
  /** Changes whenever the rows do. */
  version = 0;
  private bytes = 0;
  private pass = 0;
  private needsPass = false;
  /** How far the current pass has read. */
  private cursor = 0;
  /** The rows that the current pass has not met yet. */
  private unconfirmed = new Set<Key>();
  private running: Promise<unknown> | undefined;

  constructor(
    private readonly broker: Broker,
    private readonly clock: Clock,
    private readonly source: IndexSource<Key, Row>,
  ) {}

  /** Drops the rows of removed messages, and returns the goal for `readUntil`. */
  check(): Promise<Goal> {
    return this.alone(async () => {
      const before = this.state;
      const state = await this.broker.stream(this.source.stream);
      if (!state || !before || !continues(before, state)) this.reset();
      else if (lostMessages(state) > lostMessages(before) && this.rows.size > 0) {
        const removed = await this.source.findRemoved(state, this.rows);
        if (!removed) this.needsPass = true;
        for (const key of removed ?? []) this.drop(key);
      }
      this.state = state;
      return { pass: this.pass + Number(this.needsPass), upTo: state?.lastSequence ?? 0 };
    });
  }

  /** Makes the next goal include a new pass over all messages. */
  distrust(): void {
    this.needsPass = true;
  }

  /** Reads until the goal or the deadline, but always a little. Returns true if the goal is reached. */
  async readUntil(goal: Goal, deadline: number, signal?: AbortSignal): Promise<boolean> {
    while (!this.hasReached(goal)) {
      signal?.throwIfAborted();
      await this.alone(() => this.readSlice(goal, Math.min(deadline, this.clock.now() + SLICE)));
      if (this.clock.now() >= deadline) break;
    }
    return this.hasReached(goal);
  }

  /** Returns about how many messages remain to be read for the goal. */
  unread(goal: Goal): number {
    if (this.hasReached(goal)) return 0;
    const confirmed = goal.pass > this.pass ? 0 : this.rows.size - this.unconfirmed.size;
    return Math.max(1, (this.state?.messages ?? 0) - confirmed);
  }

  private hasReached({ pass, upTo }: Goal): boolean {
    // A later pass follows a finished one, unless the stream was recreated.
    if (this.pass > pass) return this.isFull || this.covered >= Math.min(upTo, this.state?.lastSequence ?? 0);
    return this.pass === pass && this.hasRead(upTo);
  }

  private hasRead(upTo: number): boolean {
    return this.isFull || this.cursor >= upTo;
  }

  private async readSlice(goal: Goal, deadline: number): Promise<void> {
    if (this.hasReached(goal)) return;
    const { broker, clock, source } = this;
    const upTo = this.state?.lastSequence ?? 0;
    if (this.hasRead(upTo)) this.startPass();
    const range = { filter: source.filter, largest: source.largest, after: this.cursor, upTo, isBroad: true };
    try {
      for await (const message of scan(broker, source.stream, range)) {
        if (message.sequence > this.covered && this.bytes >= source.maxBytes) return this.endPass(true);
        await this.keep(message);
        if (clock.now() >= deadline && this.cursor < upTo) return;
      }
    } catch (error) {
      if (!failedWith(error, ApiCode.streamNotFound)) throw error;
      return this.reset();
    }
    this.cursor = this.covered = upTo;
    this.endPass(false);
  }

  private async keep(message: StoredMessage): Promise<void> {
    const { source, rows } = this;
    const key = source.keyOf(message);
    const known = rows.get(key);
    if (known?.entry !== message.sequence) {
      const row = await source.rowOf(message);
      this.bytes += source.bytesOf(row) - (known ? source.bytesOf(known) : 0);
      rows.set(key, row);
      this.version++;
    }
    this.unconfirmed.delete(key);
    this.cursor = message.sequence;
    this.covered = Math.max(this.covered, this.cursor);
  }

  private startPass(): void {
    this.pass++;
    this.needsPass = this.isFull = false;
    this.cursor = 0;
    this.unconfirmed = new Set(this.rows.keys());
  }

  private endPass(isFull: boolean): void {
    this.isFull = isFull;
    for (const key of this.unconfirmed) this.drop(key);
  }

  private drop(key: Key): void {
    const row = this.rows.get(key);
    if (!row) return;
    this.rows.delete(key);
    this.unconfirmed.delete(key);
    this.bytes -= this.source.bytesOf(row);
    this.isFull = false;
    this.version++;
  }

  private reset(): void {
    if (this.rows.size > 0) this.version++;
    this.rows.clear();
    this.bytes = this.covered = 0;
    this.state = undefined;
    this.startPass();
  }

  /** Runs one piece of work at a time. Callers that wait share its failure, so an outage costs them one timeout. */
  private async alone<T>(work: () => Promise<T>): Promise<T> {
    while (this.running) await this.running;
    const running = work().finally(() => (this.running = undefined));
    this.running = running;
    return running;
  }
}

/** Returns false if the stream was recreated, or restored to an earlier state. */
function continues(before: StreamState, state: StreamState): boolean {
  return (
    state.created === before.created &&
    state.lastSequence >= before.lastSequence &&
    lostMessages(state) >= lostMessages(before)
  );
}

function lostMessages({ lastSequence, messages }: StreamState): number {
  return lastSequence - messages;
}
