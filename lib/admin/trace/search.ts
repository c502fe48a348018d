import { type Broker, type BrokerError, failedWith, type StreamState } from '../../broker/broker.js';
import { sequenceAt } from '../../core/topology/stream-time.js';
import type { Clock } from '../../util/clock.js';
import { requirePermission } from '../require-permission.js';

/** A page ends early when it has used one of these. They are checked between messages. */
const PAGE_MILLIS = 2000;
const PAGE_RECORDS = 10_000;
const PAGE_BYTES = 64 * 1024 * 1024;
const MAX_NOTES = 20;

/** What the parts of one call of `trace` share: the page's budget, its notes, and what is read only once. */
export class Search {
  private readonly noted = new Set<string>();
  private readonly results = new Map<string, Promise<unknown>>();
  private readonly deadline: number;
  private records = 0;
  private bytes = 0;

  constructor(
    readonly broker: Broker,
    readonly clock: Clock,
    readonly filter: string,
    /** In milliseconds, or 0 for no limit. */
    readonly since: number,
  ) {
    this.deadline = clock.now() + PAGE_MILLIS;
  }

  get isSpent(): boolean {
    return this.records >= PAGE_RECORDS || this.bytes >= PAGE_BYTES || this.clock.now() >= this.deadline;
  }

  get notes(): string[] {
    const notes = [...this.noted];
    const more = notes.length - MAX_NOTES;
    return more > 0 ? [...notes.slice(0, MAX_NOTES), `${more} more notes are left out.`] : notes;
  }

  /** Counts one record that was read. */
  spend(bytes: number): void {
    this.records++;
    this.bytes += bytes;
  }

  note(text: string): void {
    this.noted.add(text);
  }

  once<T>(key: string, read: () => Promise<T>): Promise<T> {
    if (!this.results.has(key)) this.results.set(key, read());
    return this.results.get(key) as Promise<T>;
  }

  /** Returns `undefined` and leaves a note if the server will not answer. `what` is the start of that note. */
  async tolerate<T>(what: string, read: () => Promise<T>): Promise<T | undefined> {
    try {
      return await read();
    } catch (error) {
      if (!isRefusal(error)) throw error;
      this.note(`${what} could not be read: ${error.message}.`);
      return undefined;
    }
  }

  stream(name: string): Promise<StreamState | undefined> {
    return this.once(`stream ${name}`, async () => {
      await requirePermission(this.broker, 'INFO', name);
      return this.broker.stream(name);
    });
  }

  /** Returns the last sequence that the stream stored before that time. */
  async sequenceBefore(stream: StreamState, time: number): Promise<number> {
    return time > (stream.firstStoredAt ?? Infinity) ? (await sequenceAt(this.broker, stream, time)) - 1 : 0;
  }
}

/** Returns true if the server will not answer this request. An outage is not a refusal, and fails the whole call. */
export function isRefusal(error: unknown): error is BrokerError {
  return failedWith(error, 'denied', 'refused');
}
