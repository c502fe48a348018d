import { currentContext, runInContext } from '../../util/async-context.js';
import type { Clock } from '../../util/clock.js';
import { formatDuration } from '../../util/duration.js';
import { toError } from '../../util/error-text.js';
import { Queue } from '../../util/queue.js';
import type { Outgoing } from './outgoing.js';
import { failure, MAX_PENDING, MAX_PENDING_BYTES } from './sender.js';

interface Waiting {
  readonly size: number;
  /** Sends or fails the message. It is set when the check has ended. */
  proceed: (() => void) | undefined;
}

/** Runs contracts' checks concurrently, and keeps the order of the calls: no message overtakes one that is being checked. */
export class CheckQueue {
  private readonly waiting = new Queue<Waiting>();
  private bytes = 0;

  constructor(private readonly context: { readonly clock: Clock; readonly publishTimeout: number }) {}

  /** Calls `send` when the message has passed its check, if it has one, and all earlier messages have left the queue. */
  after<Result>(
    message: Outgoing,
    send: () => Promise<Result>,
    check: (() => Promise<unknown>) | undefined = message.check,
  ): Promise<Result> {
    if (!check && this.waiting.size === 0) return send();
    const { size } = message;
    if (this.waiting.size >= MAX_PENDING || this.bytes + size > MAX_PENDING_BYTES) {
      const waiting = `${this.waiting.size} messages (${this.bytes} bytes) are waiting for their schemas already`;
      return Promise.reject(failure('overloaded', message, `${waiting}. Await earlier publishes, or use publishMany`));
    }
    return new Promise((resolve, reject) => {
      const { clock, publishTimeout } = this.context;
      // The message is sent in its caller's async context, where interceptors and spans look for their values.
      const context = currentContext();
      const pass = (): void => resolve(runInContext(context, async () => send()));
      const entry: Waiting = { size, proceed: check ? undefined : pass };
      this.waiting.push(entry);
      this.bytes += size;
      if (!check) return;
      const end = (proceed: () => void): void => {
        cancel();
        entry.proceed ??= proceed;
        this.release();
      };
      const fail = (error: unknown): void => end(() => reject(toError(error)));
      const cancel = clock.after(publishTimeout, () =>
        fail(failure('timeout', message, `its schema did not answer within ${formatDuration(publishTimeout)}`)),
      );
      check().then(() => end(pass), fail);
    });
  }

  private release(): void {
    while (this.waiting.peek()?.proceed) {
      const { size, proceed } = this.waiting.shift()!;
      this.bytes -= size;
      proceed!();
    }
  }
}
