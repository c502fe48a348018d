import type { Broker } from '../../broker/broker.js';
import type { ReportCorrupt } from '../../broker/corrupt-record.js';
import type { Settings } from '../../options/module-options.js';
import type { Delivery, Outcome } from '../delivery/delivery.js';
import { Shutdown } from '../delivery/shutdown.js';
import { CrashIsolation } from '../retries/crash-isolation.js';
import type { JetStreamErrorInfo } from '../../options/types.js';
import type { LeaseTiming } from '../../features/ordering/leases/coordinator.js';
import { Schedules } from '../../features/scheduling/schedules.js';
import { AttemptStore } from '../retries/attempt-store.js';
import { ControlStore } from '../storage/control-store.js';
import { DeadLetterStore } from '../../features/dead-letters/store.js';
import { KvIdempotencyStore } from '../../features/idempotency/kv-store.js';
import { OrderStore } from '../../features/ordering/keys/order-store.js';
import { RedriveStore } from '../../features/dead-letters/redrive-store.js';
import type { Clock } from '../../util/clock.js';
import type { Database } from '../../features/sql/database-status.js';
import { type Log, Notifier } from '../logging/notifier.js';
import { ProgressTracker } from '../progress/tracker.js';
import type { Route } from './route.js';
import type { Telemetry } from './telemetry.js';

/** What all of one application's handlers, its publisher and its admin share. */
export class Services {
  readonly notifier: Notifier;
  readonly shutdown = new Shutdown();
  readonly suspects = new CrashIsolation();
  readonly attempts: AttemptStore;
  readonly control: ControlStore;
  readonly deadLetters: DeadLetterStore;
  readonly idempotency: KvIdempotencyStore;
  readonly order: OrderStore;
  readonly progress: ProgressTracker;
  readonly redrives: RedriveStore;
  readonly schedules: Schedules;
  /** Set by `JetStreamSqlModule`, before anything starts. */
  database: Database | undefined;
  /** Set before anything starts, and only where an OpenTelemetry SDK is registered. */
  telemetry: Telemetry | undefined;
  /** For the test harness, whose clock the database has to be told of. */
  hasManualClock = false;
  /** For the test harness. Told of each outcome of a handler. */
  onOutcome: ((route: Route, delivery: Delivery, outcome: Outcome | undefined) => void) | undefined;
  /** For the test harness, whose one worker has no use for heartbeats. */
  leaseTiming: LeaseTiming | undefined;

  constructor(
    readonly settings: Settings,
    readonly broker: Broker,
    readonly clock: Clock,
    log: Log,
  ) {
    this.notifier = new Notifier(log, clock, settings);
    const reporter =
      (source: JetStreamErrorInfo['source']): ReportCorrupt =>
      (error) =>
        this.notifier.report(error, { source });
    this.attempts = new AttemptStore(broker, settings.service, reporter('attempts'));
    this.control = new ControlStore(broker, clock, settings.service, reporter('consumer'));
    this.deadLetters = new DeadLetterStore(broker, clock, settings.service);
    this.order = new OrderStore(broker, settings.service, reporter('ordering'));
    this.redrives = new RedriveStore(broker, settings.service);
    // The system's steady clock falls behind the time of day, as when the machine is suspended.
    this.schedules = new Schedules(broker, clock, () => (this.hasManualClock ? clock.now() : Date.now()));
    this.idempotency = new KvIdempotencyStore(broker, clock, settings.service, reporter('idempotency'));
    this.progress = new ProgressTracker(this);
  }
}
