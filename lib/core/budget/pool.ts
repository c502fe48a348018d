import type { ByteAccount, ByteGroup } from './account.js';

/** The server drops a connection that has 64 MB queued, so this limit holds even with a larger budget. */
export const MAX_REQUESTED = 32 * 1024 * 1024;
/** A first loan from a short pool is this part of it, unless one message needs more. */
const FIRST_LOAN = 1 / 32;

/**
 * The part of the budget that is lent, during one round of loans. It counts the accounts afresh, so that no running
 * total can drift.
 */
export class Pool {
  private readonly borrowed = new Map<ByteAccount, number>();
  private readonly idleAccounts = new Map<ByteGroup, number>();
  /** The groups in which a loan was refused, and `this` if the pool itself was short. */
  private readonly short = new Set<ByteGroup | Pool>();
  private idleGroups = 0;
  private total = 0;
  private requested = 0;

  constructor(
    groups: Iterable<ByteGroup>,
    private readonly capacity: number,
    private readonly maxMessage: number,
  ) {
    for (const group of groups) {
      group.borrowed = 0;
      this.idleGroups++;
      this.idleAccounts.set(group, group.accounts.size);
      for (const account of group.accounts) this.count(account, 1);
    }
  }

  /** Orders loans: the handler that has borrowed least comes first, and within a handler, such a partition. */
  compare(a: ByteAccount, b: ByteAccount): number {
    return (
      a.group.borrowed - b.group.borrowed ||
      a.group.recentUse - b.group.recentUse ||
      this.borrowed.get(a)! - this.borrowed.get(b)!
    );
  }

  /**
   * Returns how many more bytes the account may use. Call it in the order of `compare`: once a loan is refused, later
   * ones get nothing from the same place, or their small loans would keep a large one waiting permanently.
   */
  roomFor(account: ByteAccount, least: number): number {
    const { group } = account;
    const ownLeft = Math.max(0, account.own - account.used);
    const needed = least - ownLeft;
    if (this.requested >= MAX_REQUESTED || this.short.has(group)) return ownLeft;
    if (this.short.has(this) && group.borrowed > 0) return ownLeft;
    const forGroup = this.share(this.capacity, this.total, group.borrowed, this.idleGroups, needed);
    const idle = this.idleAccounts.get(group)!;
    const forAccount = this.share(group.borrowed + forGroup, group.borrowed, this.borrowed.get(account)!, idle, needed);
    if (forGroup < needed) this.short.add(this);
    else if (forAccount < needed) this.short.add(group);
    return ownLeft + Math.min(forGroup, forAccount, Math.max(needed, MAX_REQUESTED - this.requested));
  }

  /** Runs a callback that changes the account's bytes, and counts the change. */
  follow(account: ByteAccount, change: () => void): void {
    this.count(account, -1);
    change();
    this.count(account, 1);
  }

  /**
   * The rule for a connection's handlers, and again for a handler's partitions. One of them may take everything except
   * room for a message for each idle one, which is at most half. An idle one may use that room, so slow ones cannot
   * keep it from its next message.
   */
  private share(capacity: number, total: number, own: number, idle: number, needed: number): number {
    const free = capacity - total;
    const idleOthers = own === 0 ? idle - 1 : idle;
    const shared = Math.max(0, free - Math.min(capacity / 2, idleOthers * this.maxMessage));
    // A first loan can exceed what is free, or a message that is larger than the budget would never be pulled.
    return own === 0 && free > 0 ? Math.max(shared, needed, Math.min(free, capacity * FIRST_LOAN)) : shared;
  }

  private count(account: ByteAccount, sign: 1 | -1): void {
    const { group, held, requested, own } = account;
    const borrowed = Math.max(0, account.used - own);
    const wasIdle = group.borrowed === 0;
    this.borrowed.set(account, borrowed);
    this.total += sign * Math.max(0, held + requested - own);
    this.requested += sign * requested;
    group.borrowed += sign * borrowed;
    if (borrowed > 0) this.idleAccounts.set(group, this.idleAccounts.get(group)! - sign);
    if (wasIdle !== (group.borrowed === 0)) this.idleGroups -= sign;
  }
}
