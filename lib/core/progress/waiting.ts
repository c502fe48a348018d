import type { Broker, ConsumerState } from '../../broker/broker.js';
import { isUnsafeRead } from '../../broker/read-size.js';
import { readSubject } from '../topology/permissions.js';
import { filtersOf } from '../topology/consumers.js';
import { storedAtOf } from '../topology/stream-time.js';

/** Finds out how long a consumer's messages have waited, by reading the first of them. */
export class WaitingMessages {
  /**
   * The read permission for each stream. A worker need not have it for the user's stream, and each refusal would be
   * logged.
   */
  private readonly mayRead = new Map<string, boolean>();

  constructor(private readonly broker: Broker) {}

  /** Returns when the oldest unsettled or undelivered message of these consumers was stored. */
  async oldest(states: readonly ConsumerState[]): Promise<number | undefined> {
    let oldest = Infinity;
    // The reads run one at a time, because each response holds a whole message.
    for (const state of states.filter(({ lag, unsettled }) => lag + unsettled > 0)) {
      oldest = Math.min(oldest, (await this.firstAfter(state, state.settledUpTo)) ?? Infinity);
    }
    return oldest < Infinity ? oldest : undefined;
  }

  /**
   * Returns when the consumer's first message after that sequence was stored, or `undefined` if this user may not read
   * it, or if it cannot be read safely across a leaf-node link.
   */
  async firstAfter({ stream, config }: ConsumerState, sequence: number): Promise<number | undefined> {
    if (!this.mayRead.has(stream)) this.mayRead.set(stream, await this.broker.mayPublish(readSubject(stream)));
    if (!this.mayRead.get(stream)) return undefined;
    let first = Infinity;
    try {
      for (const filter of filtersOf(config)) {
        const message = await this.broker.readHead(stream, { next_by_subj: filter, seq: sequence + 1 });
        if (message) first = Math.min(first, storedAtOf(message));
      }
    } catch (error) {
      if (isUnsafeRead(error)) return undefined;
      throw error;
    }
    return first < Infinity ? first : undefined;
  }
}
