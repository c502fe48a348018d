import { isRetryAfter } from '../../core/errors.js';
import { runInCleanContext } from '../../util/async-context.js';
import type { Clock } from '../../util/clock.js';
import { timeoutError, toError } from '../../util/error-text.js';
import { Queue } from '../../util/queue.js';
import { ACK, HAND_BACK, type Outcome } from '../../core/delivery/delivery.js';
import type { HeldMessage } from '../../core/delivery/held-message.js';

/** One call of a batch handler. */
export interface Batch {
  readonly messages: readonly HeldMessage[];
  readonly signal: AbortSignal;
  /** The results that the handler has set for single messages, by their index. */
  readonly verdicts: Map<number, 'ack' | { error: unknown }>;
}

export interface BatcherOptions {
  readonly size: number;
  readonly wait: number;
  /** The maximum number of handler calls at once. */
  readonly concurrency: number;
  readonly timeout: number | undefined;
  readonly clock: Clock;
  readonly draining: AbortSignal;
  /** Rejects when the handler fails. */
  handle(batch: Batch): Promise<Outcome>;
  /** Is called when a call runs past its `timeout`. It must not throw. */
  onTimeout(messages: readonly HeldMessage[], timeout: number): void;
}

interface Item {
  readonly held: HeldMessage;
  readonly dueAt: number;
  readonly resolve: (outcome: Outcome) => void;
  readonly reject: (error: unknown) => void;
}

/**
 * Collects messages into batches, as the last step of each message's own pipeline. So each message is extended, retried
 * and dead-lettered separately, and only the handler call is shared.
 */
export class Batcher {
  private readonly collected = new Queue<Item>();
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
      const dueAt = this.options.clock.now() + (held.runsAlone ? 0 : this.options.wait);
      this.collected.push({ held, dueAt, resolve, reject });
      if (this.collected.size === 1 || this.collected.size >= this.options.size) this.startDueBatches();
    });
  }

  private startDueBatches(): void {
    const { size, concurrency, clock, draining } = this.options;
    this.cancelTimer?.();
    if (draining.aborted) for (const { resolve } of this.collected.takeAll()) resolve(HAND_BACK);
    while (this.collected.size > 0 && this.running < concurrency) {
      const wait = this.collected.peek()!.dueAt - clock.now();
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
   * Runs a batch. If the whole call fails, each half runs separately, so that a message is blamed only when it fails
   * alone.
   */
  private async run(given: readonly Item[]): Promise<void> {
    // An aborted message has lost its lease, and may already be running in another worker.
    for (const { held, resolve } of given) if (held.isAborted) resolve(HAND_BACK);
    const items = given.filter(({ held }) => !held.isAborted);
    if (items.length === 0) return;
    const verdicts: Batch['verdicts'] = new Map();
    const ending = await this.call(items, verdicts);
    for (const [index, verdict] of verdicts) {
      if (verdict === 'ack') items[index]!.resolve(ACK);
      else items[index]!.reject(verdict.error);
    }
    const rest = items.filter((_, index) => !verdicts.has(index));
    const appliesToAll = 'outcome' in ending ? ending.outcome.kind !== 'terminate' : isRetryAfter(ending.error);
    if (appliesToAll || items.length === 1) {
      for (const { resolve, reject } of rest) {
        if ('outcome' in ending) resolve(ending.outcome);
        else reject(ending.error);
      }
      return;
    }
    const middle = Math.ceil(rest.length / 2);
    for (const half of [rest.slice(0, middle), rest.slice(middle)]) {
      if (this.options.draining.aborted) for (const { resolve } of half) resolve(HAND_BACK);
      else await this.run(half);
    }
  }

  private async call(
    items: readonly Item[],
    verdicts: Batch['verdicts'],
  ): Promise<{ outcome: Outcome } | { error: unknown }> {
    const { clock, timeout } = this.options;
    const messages = items.map(({ held }) => held);
    const controller = new AbortController();
    const expire = (): void => {
      this.options.onTimeout(messages, timeout!);
      controller.abort(timeoutError(timeout!));
    };
    const cancel = timeout === undefined ? undefined : clock.after(timeout, expire);
    for (const held of messages) {
      held.shareSignal(controller);
      held.endWait(clock.now());
    }
    try {
      // A call belongs to all of its messages, so it starts in a clean async context.
      const batch = { messages, signal: controller.signal, verdicts };
      return { outcome: await runInCleanContext(() => this.options.handle(batch)) };
    } catch (error) {
      return { error: toError(error) };
    } finally {
      cancel?.();
      // A message may join another call, which must not see this call's abort or its changes to the payload.
      for (const held of messages) {
        held.shareSignal(undefined);
        held.forgetPayload();
        held.beginWait();
      }
    }
  }
}
