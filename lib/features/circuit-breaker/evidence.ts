import type { Outcome } from '../../core/delivery/delivery.js';
import { requestedRetry } from '../../core/retries/requested-retry.js';
import type { BreakerSettings } from './options.js';

/** More than a default ack window, or than the keys that a process retries. Beyond it the oldest are forgotten. */
const MAX_REMEMBERED = 50_000;
/** With no other message to compare it with, a message's last attempt is repeated for this many times `probeAfter`. */
const PATIENCE = 10;

/** The first failure of a message's last attempt since the breaker last closed. */
interface Strike {
  readonly isSecond: boolean;
  /** Its time, and how many calls and openings there had been by then. */
  readonly at: number;
  readonly calls: number;
  readonly openings: number;
}

interface Failed {
  /** The number of its latest call. */
  lastCall: number;
  strike?: Strike;
}

/** A call in which a message failed for the first time in this worker. */
export interface FirstFailure {
  readonly call: number;
  readonly sequence: number;
  /** If true, the message may have failed in another worker long before. */
  readonly isRedelivery: boolean;
}

/** `unlessOthersFail`: the message is to blame only if the other workers see no outage either. */
export type Blame = 'yes' | 'no' | 'unlessOthersFail';

/** Returns the error of a failure that an outage could have caused. */
export function failureOf(outcome: Outcome): Error | undefined {
  if (outcome.kind === 'ack' || (outcome.kind === 'terminate' && outcome.reason !== 'exhausted')) return undefined;
  // A key that is in use says only that another call is doing this message's work.
  return outcome.error && requestedRetry(outcome.error)?.code !== 'IDEMPOTENCY_KEY_IN_USE' ? outcome.error : undefined;
}

/**
 * Tells an outage from poison messages, by what happens to the other messages. Calls are compared in the order in which
 * they started, because a slow call from before an outage can succeed during it.
 */
export class Evidence {
  private readonly failed = new Map<string, Failed>();
  /**
   * The current run of first failures, with no success of a later call since. Only the latest are kept, in the order of
   * their calls.
   */
  private run: FirstFailure[] = [];
  private calls = 0;
  private lastSuccess = 0;
  private openings = 0;

  constructor(private readonly settings: BreakerSettings) {}

  get isOutage(): boolean {
    return this.run.length >= this.settings.failures;
  }

  get remembersAny(): boolean {
    return this.failed.size > 0;
  }

  /** The sequences that other workers should know of. Two are enough to show that a message does not fail alone. */
  get newlyFailing(): number[] {
    return this.run.flatMap(({ sequence, isRedelivery }) => (isRedelivery ? [] : sequence)).slice(-2);
  }

  /** Returns true if at most one message has begun to fail, counting those that other workers report. */
  isAtMostOneFailing(elsewhere: readonly number[]): boolean {
    return new Set([...this.run.map(({ sequence }) => sequence), ...elsewhere]).size <= 1;
  }

  /** Returns the number of a call that starts now. */
  begin(): number {
    return ++this.calls;
  }

  /** Returns the number of the message's latest call, or `undefined` if it has not failed in this worker. */
  lastCallOf(message: string): number | undefined {
    return this.failed.get(message)?.lastCall;
  }

  /** Returns true if the success has shortened the run of failures. */
  succeeded(call: number): boolean {
    this.lastSuccess = Math.max(this.lastSuccess, call);
    if (this.run.length === 0 || this.run[0]!.call > call) return false;
    this.run = this.run.filter((each) => each.call > call);
    return true;
  }

  /** A message counts only once. So poison messages that keep failing after a success cannot open the breaker again. */
  fail(message: string, failure: FirstFailure, counts: boolean): void {
    const { call } = failure;
    if (this.failed.has(message)) return this.tried(message, call);
    const wasOutage = this.isOutage;
    this.failed.set(message, { lastCall: call });
    if (this.failed.size > MAX_REMEMBERED) this.failed.delete(this.failed.keys().next().value!);
    if (!counts) return;
    this.run.splice(this.run.findLastIndex((each) => each.call < call) + 1, 0, failure);
    if (this.run.length > this.settings.failures) this.run.shift();
    if (this.isOutage && !wasOutage) this.openings++;
  }

  /** Records a call that proved nothing. */
  tried(message: string, call: number): void {
    const failed = this.failed.get(message);
    if (failed) failed.lastCall = call;
  }

  forget(message: string): void {
    this.failed.delete(message);
  }

  /**
   * Records that the message's last attempt has failed, after `fail` and while the breaker is closed. The message is not
   * to blame if this may be the start of an outage.
   */
  blame(message: string, now: number): Blame {
    const failed = this.failed.get(message)!;
    const { strike } = failed;
    if (strike?.openings === this.openings) {
      if (this.lastSuccess > strike.calls) return 'yes';
      const isOverdue = now - strike.at >= PATIENCE * this.settings.probeAfter;
      return isOverdue && this.run.length <= 1 ? 'unlessOthersFail' : 'no';
    }
    // A strike from before an opening may be due to that outage. Only one is excused, or poison messages would never
    // end while others keep opening the breaker.
    if (strike?.isSecond) return 'yes';
    failed.strike = { isSecond: strike !== undefined, at: now, calls: this.calls, openings: this.openings };
    return 'no';
  }
}
