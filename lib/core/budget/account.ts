import type { PullBytes } from '../../broker/broker.js';

/** What the budget needs from a consumer that may keep messages until later ones arrive. */
export interface ByteHolder {
  /** Is called when the consumer can request nothing more. It must then stop keeping messages for later ones. */
  refused?: (() => void) | undefined;
}

/** A request for between `least` and `most` bytes. */
export interface Loan {
  readonly account: ByteAccount;
  readonly least: number;
  readonly most: number;
  readonly granted: (bytes: number) => void;
}

/** The budget, as its accounts see it. */
export interface Lender {
  readonly ownBytes: number;
  add(account: ByteAccount): void;
  remove(account: ByteAccount): void;
  borrow(loan: Loan): () => void;
  freed(): void;
}

/** The consumers that share one handler's part of the budget: its partitions, or its only consumer. */
export class ByteGroup {
  readonly accounts = new Set<ByteAccount>();
  /** The bytes that the group has borrowed, as last counted. */
  borrowed = 0;
  /** A moving average of `borrowed` while loans were waiting. */
  recentUse = 0;
  /** The time since which the group has waited for a loan with nothing borrowed. */
  starvedSince: number | undefined;

  constructor(
    private readonly lender: Lender,
    readonly handler: string,
  ) {}

  open(holder: ByteHolder): ByteAccount {
    const account = new ByteAccount(this.lender, this, holder);
    this.lender.add(account);
    return account;
  }
}

/** The bytes that one consumer holds or has requested. */
export class ByteAccount implements PullBytes {
  held = 0;
  requested = 0;

  constructor(
    private readonly lender: Lender,
    readonly group: ByteGroup,
    readonly holder: ByteHolder,
  ) {}

  get own(): number {
    return this.lender.ownBytes;
  }

  get used(): number {
    return this.held + this.requested;
  }

  borrow(least: number, most: number, granted: (bytes: number) => void): () => void {
    return this.lender.borrow({ account: this, least, most, granted });
  }

  freed(): void {
    this.lender.freed();
  }

  close(): void {
    this.lender.remove(this);
  }
}
