import { logText } from '../../core/logging/log-entry.js';
import { type Clock, finishesWithin } from '../../util/clock.js';
import type { DatabaseStatus } from './database-status.js';
import { reasonOf } from './sql-state.js';

/** A result that no call has collected for this long is no longer current. */
const RESULT_LIFETIME = 10_000;
const MAX_ERROR_LENGTH = 200;

/** The result of one count, with its start by the process's clock. */
export interface Count {
  readonly status: DatabaseStatus;
  readonly startedAt: number;
  readonly millis: number;
}

export interface FailedCount {
  /** One short line, without the passwords of its URLs. */
  readonly error: string;
  /** How long the count took to fail. It is missing if the count still runs. */
  readonly millis?: number;
}

/** Counts the backlogs with a limit on the wait. Only one count runs at a time, so a locked table cannot fill the pool. */
export class BacklogCounter {
  private running: Promise<Count | FailedCount> | undefined;
  private endedAt = Infinity;

  constructor(
    private readonly clock: Clock,
    private readonly read: () => Promise<DatabaseStatus>,
  ) {}

  /** It never rejects. A count that takes too long goes on, and the next call gets its result. */
  async count(timeout: number): Promise<Count | FailedCount> {
    if (this.clock.now() - this.endedAt > RESULT_LIFETIME) this.running = undefined;
    const running = (this.running ??= this.run());
    if (!(await finishesWithin(this.clock, timeout, running))) return { error: 'the database does not answer' };
    if (this.running === running) this.running = undefined;
    return running;
  }

  private async run(): Promise<Count | FailedCount> {
    const startedAt = this.clock.now();
    this.endedAt = Infinity;
    try {
      const status = await this.read();
      return { status, startedAt, millis: this.clock.now() - startedAt };
    } catch (error) {
      // Prisma's messages have several lines.
      const reason = reasonOf(error).replace(/\s+/g, ' ').trim();
      return { error: logText(reason, MAX_ERROR_LENGTH), millis: this.clock.now() - startedAt };
    } finally {
      this.endedAt = this.clock.now();
    }
  }
}
