import { Loop } from '../../util/loop.js';
import type { Sql } from './sql.js';

const CHECK_INTERVAL = 1000;

/** Keeps listening on the service's channel. A notification only saves a wait, as the tables are polled too. */
export class Notifications {
  private readonly wakers = new Map<string, () => void>();
  private readonly loop: Loop;
  private readonly report: (error: unknown) => void;
  private unlisten: (() => unknown) | undefined;
  private isListening = false;

  constructor(private readonly sql: Sql) {
    this.report = sql.reporter('Notifications cannot be heard, so the tables are only polled', { source: 'database' });
    this.loop = new Loop(sql.context.clock, () => this.keepListening(), this.report);
  }

  on(payload: string, wake: () => void): void {
    this.wakers.set(payload, wake);
  }

  start(): void {
    // Without the check, a listener that is lost would stay lost.
    const isChecked = this.sql.context.timings.pollInterval(CHECK_INTERVAL) < Infinity;
    if (this.sql.settings.listen && isChecked) this.loop.wake();
  }

  /** Resolves when the connection has been given back. */
  async stop(): Promise<void> {
    await this.loop.stop();
    const { unlisten } = this;
    this.unlisten = undefined;
    await new Promise((resolve) => resolve(unlisten?.())).catch(this.report);
  }

  private async keepListening(): Promise<number> {
    if (this.isListening) return CHECK_INTERVAL;
    this.isListening = true;
    try {
      this.unlisten = await this.sql.settings.database.listen!(this.sql.channel, {
        notified: (payload) => this.wakers.get(payload)?.(),
        lost: (error) => {
          this.isListening = false;
          this.report(error);
        },
      });
    } catch (error) {
      this.isListening = false;
      throw error;
    }
    // For what was committed while nobody listened.
    for (const wake of this.wakers.values()) wake();
    return CHECK_INTERVAL;
  }
}
