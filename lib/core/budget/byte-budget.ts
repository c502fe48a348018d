import { type Clock, Ticker } from '../../util/clock.js';
import { formatDuration } from '../../util/duration.js';
import { type ByteAccount, ByteGroup, type Lender, type Loan } from './account.js';
import { MAX_REQUESTED, Pool } from './pool.js';

export const DEFAULT_MAX_BUFFERED_BYTES = 32 * 1024 * 1024;
/** At most this part of the budget is divided among the consumers as their own bytes. The rest is lent. */
const OWN_PART = 1 / 4;
const MAX_OWN_BYTES = 256 * 1024;
/** A handler's earlier use of the budget counts for about this many milliseconds. */
const USE_MEMORY = 30_000;
const REPORT_INTERVAL = 5000;

export interface ByteBudgetParts {
  readonly limit: number;
  readonly clock: Clock;
  /** Returns the size of the largest message that the server may deliver. */
  maxMessage(): number;
  /** Is called every few seconds for a handler that has no message because the other handlers hold the budget. */
  report(handler: string, error: Error): void;
}

const NOTHING_TO_CANCEL = (): void => {};

/**
 * Keeps the bytes that a connection's consumers hold or have requested within `maxBufferedBytes`.
 *
 * Each consumer has a few bytes of its own, which are enough to wait for messages and to handle small ones. It borrows
 * the rest from a shared pool. When the pool is short, the handler that has borrowed least is served first.
 */
export class ByteBudget implements Lender {
  /** The bytes that each consumer may use without a loan. */
  ownBytes = MAX_OWN_BYTES;
  private readonly groups = new Set<ByteGroup>();
  private readonly loans = new Set<Loan>();
  private readonly reporter: Ticker;
  private accountCount = 0;
  private isLendingQueued = false;
  private isRetryQueued = false;
  /** The time of the last count, if it left a loan waiting. */
  private shortSince: number | undefined;

  constructor(private readonly parts: ByteBudgetParts) {
    this.reporter = new Ticker(
      parts.clock,
      () => REPORT_INTERVAL,
      () => this.reportStarved(),
    );
  }

  group(handler: string): ByteGroup {
    return new ByteGroup(this, handler);
  }

  add(account: ByteAccount): void {
    account.group.accounts.add(account);
    this.groups.add(account.group);
    this.resize(1);
  }

  remove(account: ByteAccount): void {
    const { group } = account;
    if (!group.accounts.delete(account)) return;
    if (group.accounts.size === 0) this.groups.delete(group);
    for (const loan of this.loans) if (loan.account === account) this.loans.delete(loan);
    if (this.loans.size === 0) this.reporter.stop();
    this.resize(-1);
    this.freed();
  }

  borrow(loan: Loan): () => void {
    const { account, most } = loan;
    if (account.used + most <= this.ownBytes) {
      loan.granted(most);
      return NOTHING_TO_CANCEL;
    }
    if (!account.group.accounts.has(account)) return NOTHING_TO_CANCEL;
    this.loans.add(loan);
    // The loans of one turn of the event loop are decided together, so that the first to ask does not take everything.
    if (!this.isLendingQueued) void Promise.resolve().then(() => this.lend());
    this.isLendingQueued = true;
    return () => {
      if (this.loans.delete(loan)) this.freed();
    };
  }

  /** Looks at the waiting loans again, but only after the consumer that freed the bytes has had its turn to ask. */
  freed(): void {
    if (this.loans.size === 0 || this.isRetryQueued) return;
    this.isRetryQueued = true;
    setImmediate(() => {
      this.isRetryQueued = false;
      this.lend();
    });
  }

  private resize(change: number): void {
    this.accountCount += change;
    const divided = Math.min(this.parts.limit, MAX_REQUESTED) * OWN_PART;
    this.ownBytes = Math.floor(Math.min(MAX_OWN_BYTES, divided / this.accountCount));
  }

  private lend(): void {
    this.isLendingQueued = false;
    const now = this.parts.clock.now();
    this.averageUse(now);
    const pool = new Pool(this.groups, this.parts.limit - this.ownBytes * this.accountCount, this.parts.maxMessage());
    const refused: Loan[] = [];
    for (const loan of [...this.loans].sort((a, b) => pool.compare(a.account, b.account))) {
      const room = pool.roomFor(loan.account, loan.least);
      if (room < loan.least) {
        refused.push(loan);
        continue;
      }
      const bytes = Math.floor(Math.min(loan.most, Math.max(loan.least, room / this.loans.size)));
      if (this.loans.delete(loan)) pool.follow(loan.account, () => loan.granted(bytes));
    }
    this.shortSince = refused.length > 0 ? now : undefined;
    const waiting = new Set(refused.map(({ account }) => account.group));
    for (const group of this.groups) {
      group.starvedSince = waiting.has(group) && group.borrowed === 0 ? (group.starvedSince ?? now) : undefined;
      if (group.starvedSince !== undefined) this.reporter.start();
    }
    for (const { account } of refused) if (account.requested === 0) account.holder.refused?.();
  }

  private averageUse(now: number): void {
    const weight = this.shortSince === undefined ? 0 : 1 - Math.exp((this.shortSince - now) / USE_MEMORY);
    for (const group of this.groups) group.recentUse += (group.borrowed - group.recentUse) * weight;
  }

  private reportStarved(): boolean {
    this.lend();
    const now = this.parts.clock.now();
    const groups = [...this.groups].sort((a, b) => b.borrowed - a.borrowed);
    const holders = groups.filter(({ borrowed }) => borrowed > 0).map(({ handler }) => handler);
    const others = holders.length > 3 ? ` and ${holders.length - 3} more` : '';
    for (const { handler, starvedSince = now } of groups) {
      if (now - starvedSince < REPORT_INTERVAL) continue;
      const message =
        `Consumer ${handler} has had no room for its next message for over ${formatDuration(REPORT_INTERVAL)}: the ` +
        `messages of ${holders.slice(0, 3).join(', ')}${others} fill \`maxBufferedBytes\` (${this.parts.limit}). ` +
        'Raise that option, or run those handlers in another process.';
      this.parts.report(handler, new Error(message));
    }
    return false;
  }
}
