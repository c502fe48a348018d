import { type Clock, finishesWithin } from '../../util/clock.js';
import type { Database, DatabaseStatus } from './database-status.js';
import { reasonOf } from './sql-state.js';

/** A result that no call has collected for this long is no longer current. */
const RESULT_LIFETIME = 10_000;

/** The result of one count, with its start by the process's clock. */
export interface Count {
  readonly status: DatabaseStatus;
  readonly startedAt: number;
  readonly millis: number;
}

/** Counts the backlogs with a limit on the wait. Only one count runs at a time, so a locked table cannot fill the pool. */
export class BacklogCounter {
  private running: Promise<Count | { error: string }> | undefined;
  private endedAt = Infinity;

  constructor(
    private readonly clock: Clock,
    private readonly database: Pick<Database, 'status'>,
  ) {}

  /** It never rejects. A count that takes too long goes on, and the next call gets its result. */
  async count(timeout: number): Promise<Count | { error: string }> {
    if (this.clock.now() - this.endedAt > RESULT_LIFETIME) this.running = undefined;
    const running = (this.running ??= this.run());
    if (!(await finishesWithin(this.clock, timeout, running))) return { error: 'the database does not answer' };
    if (this.running === running) this.running = undefined;
    return running;
  }

  private async run(): Promise<Count | { error: string }> {
    const startedAt = this.clock.now();
    this.endedAt = Infinity;
    try {
      const status = await this.database.status();
      return { status, startedAt, millis: this.clock.now() - startedAt };
    } catch (error) {
      return { error: reasonOf(error) };
    } finally {
      this.endedAt = this.clock.now();
    }
  }
}
