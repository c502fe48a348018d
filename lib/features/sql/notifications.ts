import { Loop } from '../../util/loop.js';
import type { Sql } from './sql.js';

const CHECK_INTERVAL = 1000;

/** Keeps listening on the service's channel. Notifications only reduce latency, because the tables are also polled. */
export class Notifications {
  private readonly wakers = new Map<string, () => void>();
  private readonly loop: Loop;
  private readonly report: (error: unknown) => void;
  private unlisten: (() => unknown) | undefined;
  private isListening = false;

  constructor(private readonly sql: Sql) {
    this.report = sql.reporter('Notifications cannot be received, so the tables are only polled', {
      source: 'database',
    });
    this.loop = new Loop(sql.context.clock, () => this.keepListening(), this.report);
  }

  on(payload: string, wake: () => void): void {
    this.wakers.set(payload, wake);
  }

  start(): void {
    // Listening needs the periodic check, because nothing else replaces a lost listener.
    const isChecked = this.sql.context.timings.pollInterval(CHECK_INTERVAL) < Infinity;
    if (this.sql.settings.listen && isChecked) this.loop.wake();
  }

  /** Resolves when the connection has been released. */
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
    // Rows may have been committed while nothing was listening.
    for (const wake of this.wakers.values()) wake();
    return CHECK_INTERVAL;
  }
}
