import { randomUUID } from 'node:crypto';
import { hostname } from 'node:os';
import type { Entry } from '../../../broker/key-value.js';
import { type Clock, finishesWithin, sleep } from '../../../util/clock.js';
import { toError } from '../../../util/error-text.js';
import { arrangement, emptyTable, type LeaseTable, takeTurn, type Turn } from './lease-table.js';
import type { LoadMeter } from './load-meter.js';

/** A worker stops starting work at this share of its lease, well before another may take over. */
const SAFE_SHARE = 0.8;
/** Beats with no change of owners before load may move a partition, so that the averages have caught up. */
const CALM_BEATS = 5;
const MIN_PATIENCE = 500;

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
  /** Gives `undefined` if another worker wrote first. */
  replace(table: LeaseTable, revision: number): Promise<number | undefined>;
  /** The server's time, which a new table counts on from, so that tokens grow even if a table is lost. */
  serverNow(): Promise<number>;
  /** Tells the other workers to look at the table now. It may be lost, and only saves them waiting for a beat. */
  nudge(): void;
  working(): ReadonlySet<number>;
  /** The table as it stands. */
  observe(table: LeaseTable): void;
  /** The leases are safe again, or for longer. */
  renewed(): void;
  /** The leases can no longer be relied on. */
  lapsed(): void;
  failed(error: Error): void;
}

/**
 * One worker's side of the lease table. Each worker times the others' silence on its own clock, from the moment at
 * which it saw their last beat, so no two clocks need to agree.
 */
export class Coordinator {
  readonly worker = `${hostname().slice(0, 64)}-${process.pid}-${randomUUID().slice(0, 8)}`;
  private safeUntil = -Infinity;
  private readonly sightings = new Map<string, { beat: number; at: number }>();
  /** The revision at which the table was corrupt or deleted, and when this worker first saw that. */
  private lost: { revision: number; seenAt: number } | undefined;
  /** The longest lease in the table that this worker saw last. */
  private longestLease = 0;
  private calmBeats = 0;
  private lastArrangement = '';
  private leaving = false;
  private closed = false;
  private beatIsDue = true;
  private lookIsDue = false;
  private wake = (): void => {};
  private cancelLapse = (): void => {};

  constructor(private readonly ports: CoordinatorPorts) {}

  /** Checked against the clock, not a timer, as a process that was frozen runs other code before its timers. */
  get isSafe(): boolean {
    return this.ports.clock.now() < this.safeUntil;
  }

  /** Resolves when the worker has left the table, or was closed. */
  async run(): Promise<void> {
    const { clock, timing, meter } = this.ports;
    let cancelBeat = (): void => {};
    while (!this.closed) {
      const beats = this.beatIsDue;
      this.beatIsDue = this.lookIsDue = false;
      if (beats) {
        meter.sample(clock.now());
        this.calmBeats++;
        cancelBeat = clock.after(timing.beat, () => {
          this.beatIsDue = true;
          this.wake();
        });
      }
      if (await this.tryTurn(beats)) break;
      if (!this.beatIsDue && !this.lookIsDue && !this.closed)
        await new Promise<void>((resolve) => (this.wake = resolve));
    }
    cancelBeat();
    this.cancelLapse();
  }

  /** Takes a turn now, as something has changed. */
  look(): void {
    this.lookIsDue = true;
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

  /** Says whether the worker has left. */
  private async tryTurn(beats: boolean): Promise<boolean> {
    try {
      for (let tries = 1; !this.closed; tries++) {
        const table = await this.turn(beats);
        if (table) return this.leaving && !table.workers[this.worker];
        await sleep(this.ports.clock, Math.random() * Math.min(5 * tries, 50));
      }
    } catch (error) {
      // The others could not beat either if the server was away, so their silence is timed afresh.
      this.sightings.clear();
      if (!this.closed) this.ports.failed(toError(error));
      // With nothing left to finish, a shutdown does not wait for the server: the leases will lapse.
      return this.leaving && this.ports.working().size === 0;
    }
    return false;
  }

  /** Gives nothing if another worker was faster. */
  private async turn(beats: boolean): Promise<LeaseTable | undefined> {
    const { ports, worker, leaving } = this;
    const entry = await this.inTime(ports.read());
    const before = await this.tableIn(entry);
    this.see(before);
    const { loads, hotKeys } = ports.meter;
    const turn: Turn = {
      worker,
      leaving,
      loads,
      hotKeys,
      lease: ports.timing.lease,
      working: ports.working(),
      lapsed: this.lapsedWorkers(before),
      followsLoad: beats && this.calmBeats > CALM_BEATS,
    };
    let after = takeTurn(before, turn);
    // The service may have run on another NATS meanwhile, with tokens that this table's counter has not reached.
    const joins = after.workers[worker] && !before.workers[worker];
    if (joins) after = takeTurn({ ...before, counter: await this.freshCounter(before) }, turn);
    const changes = arrangement(after) !== arrangement(before);
    if (!changes && !(beats && after.workers[worker])) return before;

    const sentAt = ports.clock.now();
    if ((await this.inTime(ports.replace(after, entry?.revision ?? 0))) === undefined || this.closed) return undefined;
    this.extendSafety(sentAt + ports.timing.lease * SAFE_SHARE);
    this.see(after);
    ports.renewed();
    if (changes) ports.nudge();
    return after;
  }

  /** A request that was lost in a reconnect must not use up the lease. A write that lands late does no harm. */
  private async inTime<T>(request: Promise<T>): Promise<T> {
    const { clock, timing } = this.ports;
    if (await finishesWithin(clock, Math.max(timing.lease / 3, MIN_PATIENCE), request)) return request;
    throw new Error('the server did not answer in time');
  }

  private async tableIn(entry: Entry<LeaseTable> | undefined): Promise<LeaseTable> {
    const { layout, partitions } = this.ports;
    const table = entry?.value;
    if (table?.layout === layout && table.partitions.length === partitions) return table;
    if (entry && (!table || table.layout === layout)) this.waitOutLeases(entry);
    if (table && Date.parse(table.layout) > Date.parse(layout)) {
      throw new Error('the partition stream was made again, so this worker has to be restarted');
    }
    return emptyTable(layout, partitions, await this.freshCounter(table));
  }

  private async freshCounter(table: LeaseTable | undefined): Promise<number> {
    return Math.max(table?.counter ?? 0, Math.floor(await this.inTime(this.ports.serverNow())) * 1000);
  }

  /** The owners in a lost table go on until their leases lapse, so it is replaced only after that. Throws until then. */
  private waitOutLeases({ revision, corrupt }: Entry<LeaseTable>): void {
    const { clock, timing } = this.ports;
    if (this.lost?.revision !== revision) this.lost = { revision, seenAt: clock.now() };
    if (clock.now() - this.lost.seenAt >= Math.max(timing.lease, this.longestLease)) return;
    const fault = corrupt ? 'is corrupt' : 'is deleted or has the wrong number of partitions';
    throw new Error(`its record at sequence ${revision} ${fault}, and is replaced once every lease has lapsed`);
  }

  private see(table: LeaseTable): void {
    this.longestLease = Math.max(0, ...Object.values(table.workers).map(({ lease }) => lease));
    if (this.lastArrangement !== (this.lastArrangement = arrangement(table))) this.calmBeats = 0;
    if (!this.closed) this.ports.observe(table);
  }

  private lapsedWorkers({ workers }: LeaseTable): string[] {
    const now = this.ports.clock.now();
    for (const worker of this.sightings.keys()) if (!workers[worker]) this.sightings.delete(worker);
    return Object.entries(workers).flatMap(([worker, { beat, lease }]) => {
      if (this.sightings.get(worker)?.beat !== beat) this.sightings.set(worker, { beat, at: now });
      return worker !== this.worker && now - this.sightings.get(worker)!.at >= lease ? [worker] : [];
    });
  }

  private extendSafety(until: number): void {
    const { clock } = this.ports;
    this.safeUntil = until;
    this.cancelLapse();
    this.cancelLapse = clock.after(until - clock.now(), () => this.ports.lapsed());
  }
}
