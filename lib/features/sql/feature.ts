import type { Step } from '../../core/delivery/pipeline.js';
import type { Database, DatabaseStatus } from './database-status.js';
import type { Engine } from '../../core/runtime/engine.js';
import type { Route } from '../../core/runtime/route.js';
import type { Started } from '../../core/runtime/runner.js';
import type { Provisioned } from '../../core/runtime/supervisor.js';
import type { Loop } from '../../util/loop.js';
import { Inbox } from './inbox.js';
import { prepareDatabase } from './migrate.js';
import { Notifications } from './notifications.js';
import type { SqlSettings } from './options.js';
import { OUTBOX_NOTIFICATION } from './outbox-table.js';
import { reaper } from './reaper.js';
import { Relay } from './relay.js';
import { Sql } from './sql.js';
import { stage } from './staged/stage.js';
import { checkStranded } from './staged/stranded.js';
import { readDatabaseStatus } from './status.js';
import { TransactionLimiter } from './transaction-limiter.js';

/** Puts the inbox, the relay and the reaper together, as the transport sees them. */
export class SqlRuntime implements Database {
  readonly sql: Sql;
  readonly maxTransactions: number;
  readonly retention: number;
  private readonly turns: TransactionLimiter;
  private readonly relay: Relay;
  private readonly reaper: Loop;
  private readonly notifications: Notifications;
  private isPrepared = false;

  constructor(settings: SqlSettings, engine: Engine) {
    this.sql = new Sql(settings, engine.services);
    this.maxTransactions = settings.maxTransactions;
    this.retention = settings.retention;
    this.turns = new TransactionLimiter(settings.maxTransactions, engine.services.shutdown.draining);
    this.relay = new Relay(this.sql, engine);
    this.reaper = reaper(this.sql);
    this.notifications = new Notifications(this.sql);
  }

  get isBusy(): boolean {
    return this.sql.isBusy;
  }

  async prepare(routes: readonly Route[]): Promise<void> {
    this.sql.settings.database.onError?.(this.sql.reporter('An idle connection was lost', { source: 'database' }));
    await prepareDatabase(this.sql);
    await checkStranded(this.sql, routes);
    this.isPrepared = true;
    this.notifications.on(OUTBOX_NOTIFICATION, () => this.relay.wake());
    this.notifications.start();
    this.relay.wake();
    this.reaper.wake();
  }

  steps(route: Route, mustNotHandBack: () => boolean): { turn: Step; inbox: Step } {
    return {
      turn: this.turns.step(mustNotHandBack),
      inbox: new Inbox(this.sql, route, mustNotHandBack, () => this.relay.wake()),
    };
  }

  stage(route: Route, provisioned: Provisioned): Started {
    return stage(this.sql, this.notifications, route, provisioned);
  }

  status(): Promise<DatabaseStatus> {
    return readDatabaseStatus(this.sql);
  }

  relayTrouble(): ReturnType<Database['relayTrouble']> {
    return this.relay.progress.trouble();
  }

  sweep(): void {
    this.relay.wake();
  }

  async drain(): Promise<void> {
    await Promise.all([this.notifications.stop(), this.reaper.stop(), this.isPrepared && this.relay.drain()]);
  }

  close(): void {
    void Promise.all([this.notifications.stop(), this.reaper.stop(), this.relay.stop()]);
  }
}
