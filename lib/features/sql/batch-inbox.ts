import { DUPLICATE, HAND_BACK, type Outcome } from '../../core/delivery/delivery.js';
import type { HeldMessage } from '../../core/delivery/held-message.js';
import { MessageState } from '../../core/delivery/message-state.js';
import type { Step } from '../../core/delivery/pipeline.js';
import type { EpochStep } from '../../core/runtime/epoch.js';
import { type BatchRoute, callBatch, type Result, type Results, resultsOf } from '../batches/call.js';
import { BatchTurns } from './batch-turns.js';
import { Conflicts, deservesRerun } from './conflicts.js';
import { inboxKey, type InboxRows } from './inbox-table.js';
import { type InboxTransactions, type NotCommitted, ROLL_BACK } from './inbox-transactions.js';
import { OPEN_TRANSACTION } from './open-transaction.js';
import type { Sql } from './sql.js';
import { hasState, SqlState } from './sql-state.js';
import type { TransactionLimiter } from './transaction-limiter.js';
import type { SqlRoute } from './transactional.js';

const INBOX_KEY = new MessageState<string>('inbox-key');
const IS_DUPLICATE: Result = { outcome: DUPLICATE };

/** A batch, from its first transaction to its last rerun. */
interface Running {
  readonly messages: readonly HeldMessage[];
  readonly rows: InboxRows;
  isAborted: boolean;
}

/** What the handler did in one transaction. */
interface Handled {
  /** The first message of each key that was not in the inbox. */
  readonly messages: readonly HeldMessage[];
  readonly ending: Result;
  /** The messages that it passed to `fail`. Those that it passed to `ack` depend on the commit, like all others. */
  readonly failures: Results;
}

/**
 * The transactional inbox of a handler with `batch`. As a step, it only reads each message's key. The epoch and the
 * transaction slot belong to the whole batch, so a message holds neither while its batch fills.
 */
export class BatchInbox implements Step {
  private readonly conflicts: Conflicts;
  private readonly turns: BatchTurns;

  constructor(
    private readonly sql: Sql,
    private readonly route: SqlRoute & BatchRoute,
    private readonly epoch: EpochStep,
    private readonly limiter: TransactionLimiter,
    private readonly transactions: InboxTransactions,
  ) {
    this.conflicts = new Conflicts(sql.context);
    this.turns = new BatchTurns(sql, route);
  }

  /** A key function that throws fails its message here, without its batch. */
  intercept(held: HeldMessage, next: () => Promise<Outcome>): Promise<Outcome> {
    INBOX_KEY.set(held, inboxKey(this.route, held));
    return next();
  }

  /** Runs the messages in one transaction, and returns the results that it decides. Never rejects. */
  async attempt(messages: readonly HeldMessage[]): Promise<Results> {
    const epoch = await this.epoch.current();
    if (epoch === undefined) return outcomesOf(messages, () => HAND_BACK);
    const rows = { consumer: this.route.consumer, epoch, keys: [...new Set(messages.map(keyOf))] };
    const batch: Running = { messages, rows, isAborted: false };
    const run = (): Promise<Results> => this.conflicts.run(batch, (mayRerun) => this.transact(batch, mayRerun));
    return (await this.limiter.run(run, undefined)) ?? outcomesOf(messages, () => HAND_BACK);
  }

  /** Rejects only with a conflict that is followed by a rerun. */
  private async transact(batch: Running, mayRerun: boolean): Promise<Results> {
    const { messages, rows } = batch;
    const isRerun = (error: unknown): boolean => mayRerun && deservesRerun(batch, error);
    let handled: Handled = { messages: [], ending: IS_DUPLICATE, failures: new Map() };
    const handle = async (tx: unknown, keys: readonly string[]): Promise<string[]> => {
      handled = await this.call(batch, tx, keys);
      const { ending, failures } = handled;
      // A conflict is not the message's fault, even if the handler passes it to `fail`.
      for (const failure of failures.values()) if ('error' in failure && isRerun(failure.error)) throw failure.error;
      if ('error' in ending) throw ending.error;
      if (ending.outcome.kind !== 'ack') throw ROLL_BACK;
      return [...failures.keys()].map(keyOf);
    };
    const begin = (tx: unknown): Promise<void> => this.turns.waitForTurn(tx);
    const end = await this.transactions.run({ rows, isBatch: true, first: messages[0]!, begin, handle });

    if (end.kind === 'committed') {
      const { ending, failures } = handled;
      return withDuplicates(resultsOf(handled.messages, ending, failures), messages, [...failures.keys()]);
    }
    this.turns.noteFailure(end.error);
    if (isRerun(end.error)) throw end.error;
    if (end.kind === 'not-started' || end.kind === 'unknown') return this.postpone(batch, end);
    return withDuplicates(afterFailure(batch, handled, end), messages, handled.messages);
  }

  /** Calls the handler with the first message of each of these keys. */
  private async call(batch: Running, tx: unknown, keys: readonly string[]): Promise<Handled> {
    const unseen = new Set(keys);
    const messages = batch.messages.filter((held) => unseen.delete(keyOf(held)));
    for (const held of messages) OPEN_TRANSACTION.set(held, tx);
    const { ending, verdicts, wasAborted } = await callBatch(this.sql.context, this.route, messages);
    for (const held of messages) OPEN_TRANSACTION.set(held, undefined);
    batch.isAborted = wasAborted;
    return { messages, ending, failures: new Map([...verdicts].filter(([, result]) => 'error' in result)) };
  }

  /** Hands messages back. If another transaction holds only some, the rest get no result, and so run without them. */
  private async postpone({ messages, rows }: Running, end: NotCommitted): Promise<Results> {
    let waiting = messages;
    if (rows.keys.length > 1 && end.kind === 'not-started' && hasState(end.error, SqlState.lockTimeout)) {
      try {
        const locked = new Set(await this.transactions.lockedKeys(rows));
        waiting = messages.filter((held) => locked.has(keyOf(held)));
      } catch (error) {
        end = { kind: 'not-started', error };
      }
    }
    return waiting.length === 0 ? new Map() : outcomesOf(waiting, await this.transactions.postpone(waiting[0]!, end));
  }
}

/** Returns the results of a transaction that failed after the handler was called. */
function afterFailure(batch: Running, { messages, ending, failures }: Handled, { kind, error }: NotCommitted): Results {
  if (kind === 'half-committed') {
    // A duplicate fails too, because its run would repeat the part that is committed.
    const keys = new Set(messages.map(keyOf));
    return new Map(batch.messages.filter((held) => keys.has(keyOf(held))).map((held) => [held, { error }]));
  }
  // `fail` counts only for a message that ran alone. Otherwise its cause can be another message's failed statement,
  // or a write that is now rolled back.
  return resultsOf(messages, error === ROLL_BACK ? ending : { error }, messages.length === 1 ? failures : undefined);
}

/**
 * Adds a result for each message whose key is in the inbox, although it did not run. A duplicate of an `unfinished`
 * message gets none, so it runs next.
 */
function withDuplicates(results: Results, all: readonly HeldMessage[], unfinished: readonly HeldMessage[]): Results {
  const missing = new Set(unfinished.map(keyOf));
  for (const held of all) if (!results.has(held) && !missing.has(keyOf(held))) results.set(held, IS_DUPLICATE);
  return results;
}

function outcomesOf(messages: readonly HeldMessage[], outcomeOf: (held: HeldMessage) => Outcome): Results {
  return new Map(messages.map((held) => [held, { outcome: outcomeOf(held) }]));
}

function keyOf(held: HeldMessage): string {
  return INBOX_KEY.get(held)!;
}
