import { runInCleanContext } from '../../util/async-context.js';
import type { Clock } from '../../util/clock.js';
import { Queue } from '../../util/queue.js';
import { HAND_BACK, type Outcome } from '../../core/delivery/delivery.js';
import type { HeldMessage } from '../../core/delivery/held-message.js';
import { MAY_START } from '../../core/delivery/pipeline.js';
import type { Results } from './call.js';

/** The wait of a batch that cannot fill. Without it, messages that leave an earlier step one by one would run alone. */
const SHORT_WAIT = 2;

export interface BatcherOptions {
  readonly size: number;
  readonly wait: number;
  /** The maximum number of batches that run at once. */
  readonly concurrency: number;
  readonly clock: Clock;
  readonly draining: AbortSignal;
  /** Runs the messages together. It must not reject, and must return a result for a message that is alone. */
  attempt(messages: readonly HeldMessage[]): Promise<Results>;
}

interface Item {
  readonly held: HeldMessage;
  readonly addedAt: number;
  readonly resolve: (outcome: Outcome) => void;
  readonly reject: (error: unknown) => void;
}

/**
 * Collects messages into batches, as the last step of each message's own pipeline. So each message is extended, retried
 * and dead-lettered separately, and only the handler call is shared.
 */
export class Batcher {
  private readonly collected = new Queue<Item>();
  /** The messages that must not wait for a full batch. Some may still be in an earlier step. */
  private readonly urgent = new WeakSet<HeldMessage>();
  private running = 0;
  private cancelTimer: (() => void) | undefined;

  constructor(private readonly options: BatcherOptions) {
    options.draining.addEventListener('abort', () => this.startDueBatches());
  }

  add(held: HeldMessage): Promise<Outcome> {
    // Reading the payload makes an undecodable message fail here, without its batch.
    void held.payload;
    held.beginWait();
    return new Promise((resolve, reject) => {
      this.collected.push({ held, addedAt: this.options.clock.now(), resolve, reject });
      if (this.collected.size === 1 || this.collected.size >= this.options.size) this.startDueBatches();
    });
  }

  /** Starts the batches of these messages without their wait, because no more messages can arrive to fill them. */
  stopWaiting(messages: readonly HeldMessage[]): void {
    for (const held of messages) this.urgent.add(held);
    this.startDueBatches();
  }

  private dueAt({ held, addedAt }: Item): number {
    if (held.runsAlone) return addedAt;
    return addedAt + Math.min(this.options.wait, this.urgent.has(held) ? SHORT_WAIT : Infinity);
  }

  private startDueBatches(): void {
    const { size, concurrency, clock, draining } = this.options;
    this.cancelTimer?.();
    if (draining.aborted) for (const { resolve } of this.collected.takeAll()) resolve(HAND_BACK);
    while (this.collected.size > 0 && this.running < concurrency) {
      const wait = this.dueAt(this.collected.peek()!) - clock.now();
      if (this.collected.size < size && wait > 0) {
        this.cancelTimer = clock.after(wait, () => this.startDueBatches());
        return;
      }
      const items = Array.from({ length: Math.min(size, this.collected.size) }, () => this.collected.shift()!);
      this.running++;
      void this.run(items).then(() => {
        this.running--;
        this.startDueBatches();
      });
    }
  }

  /**
   * Runs a batch. The messages that get no result run again in two halves, so that a message is blamed only when it
   * fails alone.
   */
  private async run(given: readonly Item[]): Promise<void> {
    const items: Item[] = [];
    for (const item of given) {
      // An aborted message has lost its lease, and may already be running in another worker.
      if (item.held.isAborted || MAY_START.get(item.held)?.() === false) item.resolve(HAND_BACK);
      else items.push(item);
    }
    if (items.length === 0) return;
    const results = await this.attempt(items.map(({ held }) => held));
    const rest: Item[] = [];
    for (const item of items) {
      const result = results.get(item.held);
      if (!result) rest.push(item);
      else if ('outcome' in result) item.resolve(result.outcome);
      else item.reject(result.error);
    }
    const middle = Math.ceil(rest.length / 2);
    for (const half of [rest.slice(0, middle), rest.slice(middle)]) {
      if (this.options.draining.aborted) for (const { resolve } of half) resolve(HAND_BACK);
      else await this.run(half);
    }
  }

  private async attempt(messages: readonly HeldMessage[]): Promise<Results> {
    const now = this.options.clock.now();
    for (const held of messages) held.endWait(now);
    // An attempt belongs to all of its messages, so it starts in a clean async context.
    const results = await runInCleanContext(() => this.options.attempt(messages));
    for (const held of messages) held.beginWait();
    return results;
  }
}
