import { randomUUID } from 'node:crypto';
import { hostname } from 'node:os';
import type { Entry } from '../../../broker/key-value.js';
import { type Clock, finishesWithin, sleep } from '../../../util/clock.js';
import { toError } from '../../../util/error-text.js';
import { arrangement, emptyTable, type LeaseTable, takeTurn, type Turn } from './lease-table.js';
import type { LoadMeter } from './load-meter.js';

/** A worker stops starting work after this fraction of its lease, well before another worker may take over. */
const SAFE_FRACTION = 0.8;
/** Load moves a partition only after so many heartbeats with no change of owners, so that the averages are current. */
const STABLE_HEARTBEATS = 5;
const MIN_REQUEST_TIMEOUT = 500;

export interface LeaseTiming {
  readonly lease: number;
  readonly beat: number;
}

export interface CoordinatorPorts {
  readonly clock: Clock;
  readonly timing: LeaseTiming;
  readonly layout: string;
  readonly partitions: number;
  readonly meter: LoadMeter;
  read(): Promise<Entry<LeaseTable> | undefined>;
  /** Returns the new revision, or `undefined` if another worker wrote first. */
  replace(table: LeaseTable, revision: number): Promise<number | undefined>;
  /** Returns the server's time. A new table's counter starts from it, so that tokens grow even if a table is lost. */
  serverNow(): Promise<number>;
  /**
   * Tells the other workers to read the table now. The signal may be lost: they then read it at their next heartbeat.
   */
  nudge(): void;
  working(): ReadonlySet<number>;
  /** Called with the current table after each read and each write. */
  observe(table: LeaseTable): void;
  /** Called when the leases were renewed. */
  renewed(): void;
  /** Called when the leases are too old to rely on. */
  lapsed(): void;
  failed(error: Error): void;
}

/**
 * Keeps one worker's leases in the lease table. Each worker measures the others' silence on its own clock, from the
 * moment when it saw their last heartbeat, so the workers' clocks do not need to agree.
 */
export class Coordinator {
  readonly worker = `${hostname().slice(0, 64)}-${process.pid}-${randomUUID().slice(0, 8)}`;
  private safeUntil = -Infinity;
  private readonly lastHeartbeats = new Map<string, { beat: number; at: number }>();
  /** The revision at which the table was corrupt or deleted, and when this worker first saw that. */
  private lostTable: { revision: number; seenAt: number } | undefined;
  /** The longest lease in the table that this worker saw last. */
  private longestLease = 0;
  private stableHeartbeats = 0;
  private lastArrangement = '';
  private leaving = false;
  private closed = false;
  private heartbeatIsDue = true;
  private updateIsDue = false;
  private wake = (): void => {};
  private cancelExpiry = (): void => {};

  constructor(private readonly ports: CoordinatorPorts) {}

  /**
   * True while the leases can be relied on. It reads the clock instead of using a timer, because a process that was
   * frozen runs other code before its timers.
   */
  get isSafe(): boolean {
    return this.ports.clock.now() < this.safeUntil;
  }

  /** Resolves when the worker has left the table, or was closed. */
  async run(): Promise<void> {
    const { clock, timing, meter } = this.ports;
    let cancelHeartbeat = (): void => {};
    while (!this.closed) {
      const isHeartbeat = this.heartbeatIsDue;
      this.heartbeatIsDue = false;
      this.updateIsDue = false;
      if (isHeartbeat) {
        meter.sample(clock.now());
        this.stableHeartbeats++;
        cancelHeartbeat = clock.after(timing.beat, () => {
          this.heartbeatIsDue = true;
          this.wake();
        });
      }
      if (await this.tryTurn(isHeartbeat)) break;
      if (!this.heartbeatIsDue && !this.updateIsDue && !this.closed)
        await new Promise<void>((resolve) => (this.wake = resolve));
    }
    cancelHeartbeat();
    this.cancelExpiry();
  }

  /** Updates the table without waiting for the next heartbeat, because something has changed. */
  look(): void {
    this.updateIsDue = true;
    this.wake();
  }

  leave(): void {
    this.leaving = true;
    this.look();
  }

  close(): void {
    this.closed = true;
    this.safeUntil = -Infinity;
    this.wake();
  }

  /** Takes a turn, and repeats it after a write conflict. Returns true if the worker has left. */
  private async tryTurn(isHeartbeat: boolean): Promise<boolean> {
    try {
      for (let tries = 1; !this.closed; tries++) {
        const table = await this.turn(isHeartbeat);
        if (table) return this.leaving && !table.workers[this.worker];
        await sleep(this.ports.clock, Math.random() * Math.min(5 * tries, 50));
      }
    } catch (error) {
      // If the server was unreachable, the others could not send heartbeats either, so their silence is timed again.
      this.lastHeartbeats.clear();
      if (!this.closed) this.ports.failed(toError(error));
      // A shutdown with no work left does not wait for the server, because the leases expire by themselves.
      return this.leaving && this.ports.working().size === 0;
    }
    return false;
  }

  /** Reads, changes and writes the table once. Returns `undefined` if another worker wrote first. */
  private async turn(isHeartbeat: boolean): Promise<LeaseTable | undefined> {
    const { ports, worker, leaving } = this;
    const entry = await this.withTimeout(ports.read());
    const before = await this.tableIn(entry);
    this.observe(before);
    const { loads, hotKeys } = ports.meter;
    const turn: Turn = {
      worker,
      leaving,
      loads,
      hotKeys,
      lease: ports.timing.lease,
      working: ports.working(),
      expired: this.expiredWorkers(before),
      followsLoad: isHeartbeat && this.stableHeartbeats > STABLE_HEARTBEATS,
    };
    let after = takeTurn(before, turn);
    // The service may have run on another NATS system meanwhile, with higher tokens than this table's counter.
    const joins = after.workers[worker] && !before.workers[worker];
    if (joins) after = takeTurn({ ...before, counter: await this.freshCounter(before) }, turn);
    const changes = arrangement(after) !== arrangement(before);
    if (!changes && !(isHeartbeat && after.workers[worker])) return before;

    const sentAt = ports.clock.now();
    if ((await this.withTimeout(ports.replace(after, entry?.revision ?? 0))) === undefined || this.closed)
      return undefined;
    this.extendSafety(sentAt + ports.timing.lease * SAFE_FRACTION);
    this.observe(after);
    ports.renewed();
    if (changes) ports.nudge();
    return after;
  }

  /** Limits the wait, so that a request lost in a reconnect does not use up the lease. A late write does no harm. */
  private async withTimeout<T>(request: Promise<T>): Promise<T> {
    const { clock, timing } = this.ports;
    if (await finishesWithin(clock, Math.max(timing.lease / 3, MIN_REQUEST_TIMEOUT), request)) return request;
    throw new Error('the server did not answer in time');
  }

  private async tableIn(entry: Entry<LeaseTable> | undefined): Promise<LeaseTable> {
    const { layout, partitions } = this.ports;
    const table = entry?.value;
    if (table?.layout === layout && table.partitions.length === partitions) return table;
    if (entry && (!table || table.layout === layout)) this.throwUntilLeasesExpire(entry);
    if (table && Date.parse(table.layout) > Date.parse(layout)) {
      throw new Error('the partition stream was recreated, so this worker must be restarted');
    }
    return emptyTable(layout, partitions, await this.freshCounter(table));
  }

  private async freshCounter(table: LeaseTable | undefined): Promise<number> {
    return Math.max(table?.counter ?? 0, Math.floor(await this.withTimeout(this.ports.serverNow())) * 1000);
  }

  /** Throws until every lease in a lost table has expired, because its owners keep working until then. */
  private throwUntilLeasesExpire({ revision, corrupt }: Entry<LeaseTable>): void {
    const { clock, timing } = this.ports;
    if (this.lostTable?.revision !== revision) this.lostTable = { revision, seenAt: clock.now() };
    if (clock.now() - this.lostTable.seenAt >= Math.max(timing.lease, this.longestLease)) return;
    const fault = corrupt ? 'is corrupt' : 'is deleted or has the wrong number of partitions';
    throw new Error(`its record at sequence ${revision} ${fault}, and is replaced once every lease has expired`);
  }

  private observe(table: LeaseTable): void {
    this.longestLease = Math.max(0, ...Object.values(table.workers).map(({ lease }) => lease));
    const current = arrangement(table);
    if (current !== this.lastArrangement) this.stableHeartbeats = 0;
    this.lastArrangement = current;
    if (!this.closed) this.ports.observe(table);
  }

  private expiredWorkers({ workers }: LeaseTable): string[] {
    const now = this.ports.clock.now();
    for (const worker of this.lastHeartbeats.keys()) if (!workers[worker]) this.lastHeartbeats.delete(worker);
    return Object.entries(workers).flatMap(([worker, { beat, lease }]) => {
      if (this.lastHeartbeats.get(worker)?.beat !== beat) this.lastHeartbeats.set(worker, { beat, at: now });
      return worker !== this.worker && now - this.lastHeartbeats.get(worker)!.at >= lease ? [worker] : [];
    });
  }

  private extendSafety(until: number): void {
    const { clock } = this.ports;
    this.safeUntil = until;
    this.cancelExpiry();
    this.cancelExpiry = clock.after(until - clock.now(), () => this.ports.lapsed());
  }
}
