import { BaseRpcContext } from '@nestjs/microservices';
import type { Batch } from '../features/batches/call.js';
import { show } from '../util/text.js';
import type { JetStreamContext } from './context.js';
import { contextOf } from './contract-context.js';

/**
 * The context of a handler with `batch`: the metadata of each message, and methods to settle messages one by one. Get
 * it with `@Ctx()`.
 *
 * @example
 * @JetStreamHandler('clicks.*', { batch: { size: 100, wait: '1s' } })
 * async store(@Payload() clicks: Click[], @Ctx() batch: JetStreamBatchContext) {
 *   for (const { index, error } of await this.search.bulkIndex(clicks)) batch.fail(index, error);
 * }
 */
export class JetStreamBatchContext<Context = JetStreamContext> extends BaseRpcContext<[]> {
  /** The context of each payload, at the same index. With a contract, give `ContextOf` as the type argument. */
  readonly messages: readonly Context[];
  readonly #batch: Pick<Batch, 'signal' | 'verdicts'>;

  /** @internal */
  constructor(batch: Batch) {
    super([]);
    this.#batch = batch;
    this.messages = batch.messages.map((held) => contextOf(held) as Context);
  }

  /** Aborts at the handler's `timeout`, at `shutdownTimeout`, and when a message's lease is lost. */
  get signal(): AbortSignal {
    return this.#batch.signal;
  }

  /** @internal The transaction that `@Tx()` injects. */
  get transaction(): unknown {
    return (this.messages[0] as JetStreamContext | undefined)?.transaction;
  }

  /**
   * Fails the message at this index of `messages`, as if the handler had thrown `error` for it. With `transactional`,
   * this undoes nothing: writes that were already made for the message are committed with the batch.
   */
  fail(index: number, error: unknown): void {
    this.#decide(index, { error: error ?? new Error('The batch handler failed this message') });
  }

  /**
   * Marks the message at this index as done, so that it does not run again if the method throws later. With
   * `transactional`, only the commit does that.
   */
  ack(index: number): void {
    this.#decide(index, 'ack');
  }

  #decide(index: number, verdict: 'ack' | { error: unknown }): void {
    if (!Number.isInteger(index) || !this.messages[index]) {
      throw new RangeError(`The batch has ${this.messages.length} message(s), and none at the index ${show(index)}`);
    }
    this.#batch.verdicts.set(index, verdict);
  }
}
