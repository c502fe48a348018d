import type { Context } from '../../core/context.js';
import type { ProgressTracker } from '../../core/progress/tracker.js';
import { EpochStep } from '../../core/runtime/epoch.js';
import type { BackgroundService, Feature, Findings, HealthCheck, PipelinePart } from '../../core/runtime/feature.js';
import { type ConsumerLimits, countsDeliveries } from '../../core/runtime/work.js';
import type { Workers } from '../../core/runtime/workers.js';
import type { ControlStore } from '../../core/storage/control-store.js';
import type { Loop } from '../../util/loop.js';
import { isBatched } from '../batches/call.js';
import { batchPipeline } from '../batches/feature.js';
import type { OrderStore } from '../ordering/keys/order-store.js';
import type { PublishingContext } from '../publishing/context.js';
import type { TransactionHostLike } from './adapters/cls.js';
import { BatchInbox } from './batch-inbox.js';
import type { Database, DatabaseStatus, RelayTrouble, StagedRetry } from './database-status.js';
import { Fence } from './fence.js';
import { gatherAcks } from './gather-acks.js';
import { InboxTransactions } from './inbox-transactions.js';
import { Inbox } from './inbox.js';
import { prepareDatabase } from './migrate.js';
import { Notifications } from './notifications.js';
import type { SqlSettings } from './options.js';
import { OUTBOX_NOTIFICATION } from './outbox-table.js';
import { reaper } from './reaper.js';
import { relayStall, shareRelayTrouble } from './relay-stall.js';
import { Relay } from './relay.js';
import { SqlReporter } from './reporter.js';
import { Sql } from './sql.js';
import { StagedKind } from './staged/kind.js';
import { listStagedRetries } from './staged/retries.js';
import { checkStranded } from './staged/stranded.js';
import { readDatabaseStatus } from './status.js';
import { TransactionLimiter } from './transaction-limiter.js';
import type { SqlRoute } from './transactional.js';

/**
 * Acks are gathered only from this `maxAckPending` up. With a smaller one, deliveries would stop while they are
 * gathered.
 */
const MIN_ACK_WINDOW_TO_GATHER = 1000;

export interface SqlDependencies {
  readonly workers: Workers;
  readonly control: ControlStore;
  readonly progress: ProgressTracker;
  readonly publishing: PublishingContext;
  readonly leaseTables: OrderStore['tables'];
  /** Returns a host for each connection that the application has registered with `@nestjs-cls/transactional`. */
  readonly clsHosts: () => readonly TransactionHostLike[];
}

/** The handler option `transactional` with its inbox, and the transactional outbox with its relay. */
export class SqlFeature implements Feature, BackgroundService, Database {
  readonly sql: Sql;
  readonly kind: StagedKind;
  readonly healthCheck: HealthCheck = { what: 'The outbox', run: (...args) => this.checkHealth(...args) };
  readonly maxTransactions: number;
  readonly retention: number;
  private readonly limiter: TransactionLimiter;
  private readonly relay: Relay;
  private readonly reaper: Loop;
  private readonly notifications: Notifications;
  private isPrepared = false;
  private isSharing = false;

  constructor(
    private readonly context: Context,
    settings: SqlSettings,
    private readonly dependencies: SqlDependencies,
  ) {
    this.sql = new Sql(settings, context);
    this.maxTransactions = settings.maxTransactions;
    this.retention = settings.retention;
    this.limiter = new TransactionLimiter(settings.maxTransactions, context.shutdown.draining);
    this.relay = new Relay(this.sql, dependencies.publishing);
    this.reaper = reaper(this.sql);
    this.notifications = new Notifications(this.sql);
    this.kind = new StagedKind(this.sql, this.notifications, dependencies.workers, dependencies.control);
  }

  get isBusy(): boolean {
    return this.sql.isBusy;
  }

  /** Migrates the tables, and starts the relay and the reaper. */
  async prepare(routes: readonly SqlRoute[]): Promise<void> {
    this.sql.settings.database.onError?.(this.sql.reporter('An idle connection was lost', { source: 'database' }));
    this.warnIfClsIsNotJoined(routes);
    await prepareDatabase(this.sql);
    await checkStranded(this.sql, routes);
    this.isPrepared = true;
    this.notifications.on(OUTBOX_NOTIFICATION, () => this.relay.wake());
    this.notifications.start();
    this.relay.wake();
    this.reaper.wake();
    void this.dependencies.publishing.connection.backgroundStart?.reach('streams').then(() => this.relay.wake());
  }

  pipeline(route: SqlRoute, limits: ConsumerLimits): PipelinePart | undefined {
    if (!route.options.transactional) return undefined;
    const { context, sql } = this;
    const { control, leaseTables } = this.dependencies;
    const epoch = new EpochStep(context, control, route.consumer);
    const transactions = new InboxTransactions(sql, () => this.relay.wake());
    if (isBatched(route)) {
      const inbox = new BatchInbox(sql, route, epoch, this.limiter, transactions);
      return {
        ...batchPipeline(context, route, (messages) => inbox.attempt(messages)),
        steps: { deduplication: inbox },
      };
    }
    const mustNotHandBack = (): boolean => countsDeliveries(limits);
    const fence = new Fence(sql, leaseTables, route.consumer);
    return {
      steps: {
        gatherAcks: limits.maxAckPending >= MIN_ACK_WINDOW_TO_GATHER ? gatherAcks(context.timings) : undefined,
        epoch,
        transactionSlot: this.limiter.step(mustNotHandBack),
        deduplication: new Inbox(context, route, transactions, fence, mustNotHandBack),
      },
    };
  }

  /**
   * Shares the relay's trouble and the backlogs with processes that cannot ask the database. A service with no handler
   * does not get here. It has no control bucket to write to, and the CLI does not know it.
   */
  start(): BackgroundService[] {
    if (this.isSharing) return [];
    this.isSharing = true;
    const { control, progress } = this.dependencies;
    const reporter = new SqlReporter(this.sql, control, progress.worker);
    reporter.start();
    return [shareRelayTrouble(this.context, progress, this), reporter];
  }

  status(): Promise<DatabaseStatus> {
    return readDatabaseStatus(this.sql);
  }

  relayTrouble(): Promise<RelayTrouble | undefined> {
    return this.relay.progress.trouble();
  }

  stagedRetries(consumer: string, after: number, limit: number): Promise<StagedRetry[]> {
    return listStagedRetries(this.sql, consumer, after, limit);
  }

  retryNow(consumer: string, sequence: number): Promise<boolean> {
    return this.kind.retryNow(consumer, sequence);
  }

  sweep(): void {
    this.relay.wake();
  }

  /** Publishes what the handlers have committed. */
  async flush(): Promise<void> {
    await Promise.all([this.notifications.stop(), this.reaper.stop(), this.isPrepared && this.relay.drain()]);
  }

  /** Stops the background loops, and releases the connection that is used for LISTEN. */
  stop(): void {
    void Promise.all([this.notifications.stop(), this.reaper.stop(), this.relay.stop()]);
  }

  private warnIfClsIsNotJoined(routes: readonly SqlRoute[]): void {
    const route = routes.find(({ options }) => options.transactional);
    const { database } = this.sql.settings;
    // With no host joined, even another client may be on this database. With one, only the same client is known to be.
    const isLeftOut = (host: TransactionHostLike): boolean =>
      !database.clsHosts || (!database.clsHosts.includes(host) && database.isOn?.(host.tx) === true);
    if (!route || !this.dependencies.clsHosts().some(isLeftOut)) return;
    this.context.notifier.log(
      'warn',
      'JetStreamSqlModule: @nestjs-cls/transactional is registered, but its repositories and @Transactional() methods ' +
        `write outside the transactions of handlers such as ${route.label}, so a retry repeats their writes. ` +
        'Set `database: clsDatabase(txHost, database)`, once for each of its connections to this database.',
    );
  }

  private async checkHealth(found: Findings, stallAfter: number): Promise<void> {
    found.problems.push(...relayStall(await this.relayTrouble(), stallAfter));
    const [first, ...others] = (await this.status()).outbox.failing;
    if (!first) return;
    const more = others.length > 0 ? `, nor can ${others.length} more` : '';
    found.warnings.push(`Outbox row ${first.row} cannot be published (${first.error})${more}.`);
  }
}
