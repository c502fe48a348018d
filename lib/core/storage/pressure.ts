import { ApiCode, type BrokerError, failedWith } from '../../broker/broker.js';
import type { Clock } from '../../util/clock.js';

/** The storage counts as full for this long after a refusal. Writes that wait are retried more often than this. */
const FULL_FOR = 15_000;

/** What this process knows about a lack of storage. A client learns of it only from refused writes. */
export class StoragePressure {
  private last: { error: BrokerError; at: number } | undefined;

  constructor(private readonly clock: Clock) {}

  /** The latest refusal, if it is recent. */
  get refusal(): BrokerError | undefined {
    return this.last && this.isRecent(this.last.at) ? this.last.error : undefined;
  }

  refused(error: BrokerError): void {
    this.last = { error, at: this.clock.now() };
  }

  /** Returns true if a refusal at that time still counts. */
  isRecent(time: number): boolean {
    return this.clock.now() - time < FULL_FOR;
  }
}

/** Describes a refusal for lack of storage, with its fix. The text has no full stop at its end. */
export function outOfStorage({ code, message }: BrokerError): string {
  const owner = code === ApiCode.accountFull ? 'account' : 'server';
  return `The NATS ${owner} is full (${message}). Raise its storage limit, or remove messages from a stream`;
}

/**
 * Returns a sentence, with a space before it, if the error can come from a full cluster. Its servers stop replicating,
 * so they report no leader instead of a lack of storage.
 */
export function fullClusterHint(error: unknown): string {
  if (!failedWith(error, ApiCode.temporarilyUnavailable)) return '';
  return " If this lasts, check the servers' logs: a cluster elects no leaders while its servers are full.";
}
