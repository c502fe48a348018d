import type { HeldMessage } from '../core/delivery/held-message.js';
import type { Route } from '../core/runtime/route.js';
import { CronFeature } from '../features/cron/feature.js';
import { OPEN_TRANSACTION } from '../features/sql/open-transaction.js';
import { formatDuration } from '../util/duration.js';
import type { MemoryServer } from './memory/memory-server.js';
import { nextTurn, realNow, shortPause } from './real-time.js';
import type { Recorded, TestConnection } from './test-connection.js';

/** The wait starts to sleep in real time only after this many turns of the event loop without a new outcome. */
const QUICK_TURNS = 20;
const DEFAULT_STALL_TIMEOUT = 2000;
const DEFAULT_MAX_DELIVERIES = 10_000;

export interface ActivityLimits {
  readonly stallTimeout?: number | undefined;
  readonly maxDeliveries?: number | undefined;
}

/** The applications under test. */
interface Watched {
  readonly servers: readonly MemoryServer[];
  readonly connections: readonly TestConnection[];
  readonly isShared: boolean;
}

/** A message whose handler runs. */
interface Running {
  readonly connection: TestConnection;
  readonly held: HeldMessage;
}

/**
 * Detects when all applications are idle. With the broker in memory and the clock stopped, the transport's own work
 * ends within one turn of the event loop. So only the applications' code and their databases need waiting for.
 */
export class Activity {
  /** Every outcome so far, oldest first. */
  readonly history: Recorded[] = [];
  /** Messages whose handlers are assumed to be waiting for the clock, on this attempt and on later ones. */
  private readonly waitingForClock = new Set<string>();
  private readonly limits: ActivityLimits[] = [];
  private budgetStart = 0;

  constructor(private readonly watched: Watched) {}

  get stallTimeout(): number {
    return this.highest('stallTimeout') ?? DEFAULT_STALL_TIMEOUT;
  }

  private get maxDeliveries(): number {
    return this.highest('maxDeliveries') ?? DEFAULT_MAX_DELIVERIES;
  }

  /** Adds an application's limits. Every wait covers all applications, so the highest that any has set applies. */
  allow(limits: ActivityLimits): void {
    this.limits.push(limits);
  }

  renewBudget(): void {
    this.budgetStart = this.history.length;
    for (const { dispatcher } of this.watched.servers) {
      dispatcher.deliveriesLeft = this.maxDeliveries;
      dispatcher.wake();
    }
  }

  /**
   * Stops waiting for running handlers with a `timeout`. A test that moves the clock while they run wants them to time
   * out.
   */
  expectTimeouts(): void {
    for (const running of this.awaited()) {
      if (routeOf(running).options.timeout !== undefined) this.waitingForClock.add(keyOf(running));
    }
  }

  async waitUntilIdle(): Promise<void> {
    await this.waitForHandlers();
    // Nothing polls here, so this looks for outbox rows that the applications have committed, and for ticks that a
    // resume or another instance has let through.
    for (let before = -1; before < this.history.length; await this.waitForHandlers()) {
      const assemblies = this.watched.connections.map(({ assembly }) => assembly);
      const crons = assemblies.flatMap(({ features }) => features.filter((each) => each instanceof CronFeature));
      const pollers = [
        ...assemblies.flatMap(({ database }) => database ?? []),
        ...(crons.some(({ isWaiting }) => isWaiting) ? crons : []),
      ];
      if (pollers.length === 0) return;
      before = this.history.length;
      for (const poller of pollers) poller.sweep();
    }
  }

  private async waitForHandlers(): Promise<void> {
    let outcomes = this.history.length;
    let quietTurns = 0;
    let quietSince = realNow();
    for (;;) {
      await (quietTurns++ < QUICK_TURNS ? nextTurn() : shortPause());
      const { servers } = this.watched;
      if (servers.some(({ dispatcher }) => dispatcher.deliveriesLeft <= 0)) throw this.endlessCascade();
      const isAwake = servers.some(({ dispatcher }) => dispatcher.isAwake);
      const checking = this.watched.connections.find(({ assembly }) => assembly.publishing.runningChecks.count > 0);
      if (!isAwake && !checking && this.awaited().length === 0 && !this.awaitingDatabase()) return;
      if (this.history.length > outcomes) {
        outcomes = this.history.length;
        quietTurns = 0;
        quietSince = realNow();
      }
      if (realNow() - quietSince > this.stallTimeout) {
        this.expectTimeouts();
        if (this.awaited().length > 0) throw this.stalled();
        const connection = this.awaitingDatabase();
        if (connection) throw this.databaseStalled(connection);
        if (checking) throw this.schemaStalled(checking);
      }
    }
  }

  private awaited(): Running[] {
    return this.watched.connections
      .flatMap((connection) => connection.assembly.engine.unsettled.map((held) => ({ connection, held })))
      .filter((each) => each.held.isRunning && !each.held.isWaiting && !this.isWaitingForClock(each));
  }

  // A database is not awaited if a handler that waits for the clock has a transaction, as it may hold the only
  // connection.
  private awaitingDatabase(): TestConnection | undefined {
    return this.watched.connections.find((connection) => {
      const { database, engine } = connection.assembly;
      return (
        database?.isBusy === true &&
        !engine.unsettled.some((held) => OPEN_TRANSACTION.get(held) && this.isWaitingForClock({ connection, held }))
      );
    });
  }

  // A handler whose signal has aborted is not waiting for the clock any more.
  private isWaitingForClock(running: Running): boolean {
    return this.waitingForClock.has(keyOf(running)) && !running.held.signal.aborted;
  }

  private stalled(): Error {
    const names = this.awaited().map(
      (each) => `${this.nameIn(each.connection, routeOf(each).label)} on ${each.held.subject}`,
    );
    const requests = this.watched.connections.flatMap(({ broker }) => broker.core.unanswered);
    return new Error(
      `${firstFew(names)} did not end within ${formatDuration(this.stallTimeout)} of real time. ` +
        (requests.length > 0 ? `No reply has come to the request ${firstFew(requests)}. ` : '') +
        "It may await a promise that never settles, or a timer of your test runner's fake clock, which advance() " +
        "does not move. If it is only slow, raise the harness's `stallTimeout`.",
    );
  }

  private databaseStalled(connection: TestConnection): Error {
    return new Error(
      `${this.nameIn(connection, 'The database')} did not answer within ${formatDuration(this.stallTimeout)} of real time. ` +
        "The test may have a transaction open on its only connection. If it is only slow, raise the harness's `stallTimeout`.",
    );
  }

  private schemaStalled(connection: TestConnection): Error {
    return new Error(
      `${this.nameIn(connection, "A publish's schema")} did not answer within ${formatDuration(this.stallTimeout)} of real ` +
        "time. If it is only slow, raise the harness's `stallTimeout`.",
    );
  }

  private endlessCascade(): Error {
    const counts = new Map<string, number>();
    for (const { connection, handling } of this.history.slice(this.budgetStart)) {
      const handler = this.nameIn(connection, handling.handler);
      counts.set(handler, (counts.get(handler) ?? 0) + 1);
    }
    const busiest = [...counts].sort((a, b) => b[1] - a[1]).map(([handler, count]) => `${handler} ${count} times`);
    return new Error(
      `Messages were still coming after ${this.maxDeliveries} deliveries: ${firstFew(busiest)}. Handlers may be publishing ` +
        "to each other, or retrying, without end. If there really are that many, raise the harness's `maxDeliveries`.",
    );
  }

  private nameIn({ broker }: TestConnection, name: string): string {
    return this.watched.isShared ? `${name} of ${broker.service}` : name;
  }

  private highest(limit: keyof ActivityLimits): number | undefined {
    const values = this.limits.flatMap((each) => each[limit] ?? []);
    return values.length > 0 ? Math.max(...values) : undefined;
  }
}

function routeOf({ connection, held }: Running): Route {
  return connection.routes.find(({ consumer }) => consumer === held.consumer)!;
}

function keyOf({ connection, held }: Running): string {
  return `${connection.broker.service} ${held.consumer} ${held.sequence}`;
}

function firstFew(names: readonly string[]): string {
  return [...new Set(names)].slice(0, 5).join(', ');
}
