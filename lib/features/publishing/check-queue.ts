import { currentContext, runInContext } from '../../util/async-context.js';
import { finishesWithin } from '../../util/clock.js';
import { formatDuration } from '../../util/duration.js';
import { toError } from '../../util/error-text.js';
import { mapBounded } from '../../util/map-bounded.js';
import { Queue } from '../../util/queue.js';
import type { PublishingContext } from './context.js';
import type { Outgoing } from './outgoing.js';
import { failure, MAX_PENDING, MAX_PENDING_BYTES } from './sender.js';

/** Runs contracts' checks concurrently, and keeps the order of the calls: no message overtakes one that is being checked. */
export class CheckQueue {
  /** Each call's `proceed` sends or fails its messages. It is set when their checks have ended. */
  private readonly waiting = new Queue<{ readonly size: number; proceed?: () => void }>();
  private bytes = 0;

  constructor(private readonly context: Pick<PublishingContext, 'clock' | 'publishTimeout' | 'runningChecks'>) {}

  get isEmpty(): boolean {
    return this.waiting.size === 0;
  }

  /** Calls `send` when the messages have passed their checks, and all earlier calls have left the queue. */
  after<Result>(messages: readonly Outgoing[], send: () => Promise<Result>): Promise<Result> {
    if (messages.length === 0 || (this.isEmpty && !messages.some(({ check }) => check))) return send();
    if (this.waiting.size >= MAX_PENDING || this.bytes >= MAX_PENDING_BYTES) {
      const waiting = `${this.waiting.size} publishes (${this.bytes} bytes) are waiting for schemas already`;
      return Promise.reject(failure('overloaded', messages[0]!, `${waiting}. Await earlier publishes`));
    }
    return new Promise((resolve, reject) => {
      const entry: { size: number; proceed?: () => void } = { size: messages.reduce((sum, { size }) => sum + size, 0) };
      this.waiting.push(entry);
      this.bytes += entry.size;
      const end = (proceed: () => void): void => {
        entry.proceed = proceed;
        this.release();
      };
      // The messages are sent in their caller's async context, where interceptors and spans look for their values.
      const context = currentContext();
      const checked =
        messages.length === 1 ? this.check(messages[0]!) : mapBounded(messages, (each) => this.check(each));
      checked.then(
        () => end(() => resolve(runInContext(context, async () => send()))),
        (error: unknown) => end(() => reject(toError(error))),
      );
    });
  }

  private async check(message: Outgoing): Promise<void> {
    if (!message.check) return;
    const { clock, publishTimeout, runningChecks } = this.context;
    runningChecks.count++;
    try {
      if (await finishesWithin(clock, publishTimeout, message.check())) return;
      throw failure('timeout', message, `its schema did not answer within ${formatDuration(publishTimeout)}`);
    } finally {
      runningChecks.count--;
    }
  }

  private release(): void {
    while (this.waiting.peek()?.proceed) {
      const { size, proceed } = this.waiting.shift()!;
      this.bytes -= size;
      proceed!();
    }
  }
}
