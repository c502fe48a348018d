import type { HeldMessage } from '../core/delivery/held-message.js';
import type { Route } from '../core/runtime/route.js';
import type { Assembly } from '../create-engine.js';
import { OPEN_TRANSACTION } from '../features/sql/open-transaction.js';
import { formatDuration } from '../util/duration.js';
import type { HarnessBroker } from './harness-broker.js';
import { type Handling, toHandling } from './handling.js';
import { nextTurn, realNow, shortPause } from './real-time.js';

/** The wait starts to sleep in real time only after this many turns of the event loop without a new outcome. */
const QUICK_TURNS = 20;

export interface ActivityLimits {
  readonly stallTimeout: number;
  readonly maxDeliveries: number;
}

/** One connection of the application. */
export interface Watched {
  readonly assembly: Assembly;
  readonly broker: HarnessBroker;
  readonly routes: readonly Route[];
}

/**
 * Detects when the application is idle. With the broker in memory and the clock stopped, the transport's own work ends
 * within one turn of the event loop. So only the application's code and its database need waiting for.
 */
export class Activity {
  /** Every outcome so far, oldest first. */
  readonly history: Handling[] = [];
  /** Messages whose handlers are assumed to be waiting for the clock, on this attempt and on later ones. */
  private readonly waitingForClock = new Set<string>();
  private budgetStart = 0;

  constructor(
    private readonly connections: readonly Watched[],
    readonly limits: ActivityLimits,
  ) {
    for (const { assembly } of connections) {
      assembly.features.push({
        settled: (route, held, outcome) => this.history.push(toHandling(route.label, held, outcome)),
      });
    }
    this.renewBudget();
  }

  renewBudget(): void {
    this.budgetStart = this.history.length;
    for (const { broker } of this.connections) {
      broker.deliveriesLeft = this.limits.maxDeliveries;
      broker.wake();
    }
  }

  /**
   * Stops waiting for running handlers with a `timeout`. A test that moves the clock while they run wants them to time
   * out.
   */
  expectTimeouts(): void {
    for (const held of this.awaited()) {
      if (this.routeOf(held).options.timeout !== undefined) this.waitingForClock.add(keyOf(held));
    }
  }

  async waitUntilIdle(): Promise<void> {
    const { database } = this.connections[0]!.assembly;
    await this.waitForHandlers();
    // The application's own transactions may have committed outbox rows, and nothing polls for those here.
    for (let before = -1; database && before < this.history.length; await this.waitForHandlers()) {
      before = this.history.length;
      database.sweep();
    }
  }

  private async waitForHandlers(): Promise<void> {
    let outcomes = this.history.length;
    let quietTurns = 0;
    let quietSince = realNow();
    for (;;) {
      await (quietTurns++ < QUICK_TURNS ? nextTurn() : shortPause());
      if (this.connections.some(({ broker }) => broker.deliveriesLeft <= 0)) throw this.endlessCascade();
      const isAwake = this.connections.some(({ broker }) => broker.isAwake);
      if (!isAwake && this.awaited().length === 0 && !this.awaitsDatabase()) return;
      if (this.history.length > outcomes) {
        outcomes = this.history.length;
        quietTurns = 0;
        quietSince = realNow();
      }
      if (realNow() - quietSince > this.limits.stallTimeout) {
        this.expectTimeouts();
        if (this.awaited().length > 0) throw this.stalled();
        if (this.awaitsDatabase()) throw this.databaseStalled();
      }
    }
  }

  private awaited(): HeldMessage[] {
    return this.connections
      .flatMap(({ assembly }) => assembly.engine.unsettled)
      .filter((held) => held.isRunning && !held.isWaiting && !this.isWaitingForClock(held));
  }

  // The database is not awaited if a handler that waits for the clock has a transaction, as it may hold the only
  // connection.
  private awaitsDatabase(): boolean {
    const { database, engine } = this.connections[0]!.assembly;
    return (
      database?.isBusy === true &&
      !engine.unsettled.some((held) => OPEN_TRANSACTION.get(held) && this.isWaitingForClock(held))
    );
  }

  // A handler whose signal has aborted is not waiting for the clock any more.
  private isWaitingForClock(held: HeldMessage): boolean {
    return this.waitingForClock.has(keyOf(held)) && !held.signal.aborted;
  }

  private stalled(): Error {
    const names = this.awaited().map((held) => `${this.routeOf(held).label} on ${held.subject}`);
    return new Error(
      `${[...new Set(names)].slice(0, 5).join(', ')} did not end within ${formatDuration(this.limits.stallTimeout)} of real ` +
        "time. It may await a promise that never settles, or a timer of your test runner's fake clock, which advance() " +
        "does not move. If it is only slow, raise the harness's `stallTimeout`.",
    );
  }

  private databaseStalled(): Error {
    return new Error(
      `The database did not answer within ${formatDuration(this.limits.stallTimeout)} of real time. The test may have ` +
        "a transaction open on its only connection. If it is only slow, raise the harness's `stallTimeout`.",
    );
  }

  private endlessCascade(): Error {
    const counts = new Map<string, number>();
    for (const { handler } of this.history.slice(this.budgetStart)) counts.set(handler, (counts.get(handler) ?? 0) + 1);
    const busiest = [...counts].sort((a, b) => b[1] - a[1]).slice(0, 5);
    return new Error(
      `Messages were still coming after ${this.limits.maxDeliveries} deliveries: ` +
        `${busiest.map(([handler, count]) => `${handler} ${count} times`).join(', ')}. Handlers may be publishing to ` +
        "each other, or retrying, without end. If there really are that many, raise the harness's `maxDeliveries`.",
    );
  }

  private routeOf(held: HeldMessage): Route {
    const { routes } = this.connections.find(({ assembly }) => assembly.engine.unsettled.includes(held))!;
    return routes.find(({ consumer }) => consumer === held.consumer)!;
  }
}

function keyOf({ consumer, sequence }: HeldMessage): string {
  return `${consumer} ${sequence}`;
}
