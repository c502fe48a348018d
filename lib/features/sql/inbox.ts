import type { Context } from '../../core/context.js';
import { DUPLICATE, later, type Outcome } from '../../core/delivery/delivery.js';
import type { HeldMessage } from '../../core/delivery/held-message.js';
import type { Step } from '../../core/delivery/pipeline.js';
import { Conflicts, deservesRerun } from './conflicts.js';
import type { Fence } from './fence.js';
import { inboxKey } from './inbox-table.js';
import { type InboxTransactions, ROLL_BACK, type TransactionEnd } from './inbox-transactions.js';
import { OPEN_TRANSACTION } from './open-transaction.js';
import type { SqlRoute } from './transactional.js';

/** The transactional inbox of a handler that takes single messages. It runs each message in a transaction. */
export class Inbox implements Step {
  private readonly conflicts: Conflicts;

  constructor(
    private readonly context: Context,
    private readonly route: SqlRoute,
    private readonly transactions: InboxTransactions,
    private readonly fence: Fence,
    private readonly mustNotHandBack: () => boolean,
  ) {
    this.conflicts = new Conflicts(context);
  }

  async intercept(held: HeldMessage, next: () => Promise<Outcome>): Promise<Outcome> {
    const key = inboxKey(this.route, held);
    for (;;) {
      const outcome = await this.conflicts.run(held, (mayRerun) => this.attempt(held, key, next, mayRerun));
      // The retry happens here if the consumer has `max_deliver`, which would count each hand-back and end with a dead
      // letter.
      if (outcome.kind !== 'retry' || !this.mustNotHandBack() || this.context.shutdown.draining.aborted) return outcome;
    }
  }

  private async attempt(
    held: HeldMessage,
    key: string,
    next: () => Promise<Outcome>,
    mayRerun: boolean,
  ): Promise<Outcome> {
    const { consumer, epoch, ordering } = held;
    let outcome = DUPLICATE;
    const handle = async (tx: unknown): Promise<string[]> => {
      OPEN_TRANSACTION.set(held, tx);
      try {
        outcome = await next();
      } finally {
        OPEN_TRANSACTION.set(held, undefined);
      }
      if (outcome.kind !== 'ack') throw ROLL_BACK;
      return [];
    };
    const token = ordering && this.fence.tokenFor(ordering);
    let end: TransactionEnd;
    try {
      const fencing = ordering && { partition: ordering.partition, token: await token! };
      const rows = { consumer, epoch: epoch!, keys: [key] };
      end = await this.transactions.run({ rows, isBatch: false, fencing, first: held, handle });
    } catch (error) {
      end = { kind: 'not-started', error };
    }

    if (end.kind === 'committed' || outcome.kind !== 'ack') return outcome;
    if (end.kind === 'fenced') {
      // The next try checks that this worker still owns the partition before it runs the handler again.
      this.fence.refused(ordering!, token!);
      this.transactions.report(held, 'Another worker has taken over, so nothing was committed', end.error);
      return later(held);
    }
    const isRerun = mayRerun && deservesRerun(held, end.error);
    if (isRerun) held.forgetPayload();
    if (isRerun || end.kind === 'failed' || end.kind === 'half-committed') throw end.error;
    return (await this.transactions.postpone(held, end))(held);
  }
}
