import { isDeepStrictEqual } from 'node:util';
import { failedWith, isStorageFull } from '../../broker/broker.js';
import type { Context } from '../../core/context.js';
import type { BackgroundService } from '../../core/runtime/feature.js';
import type { ControlStore } from '../../core/storage/control-store.js';
import { clamp } from '../../util/duration.js';
import { messageOf } from '../../util/error-text.js';
import { Loop } from '../../util/loop.js';
import { BacklogCounter, type Count } from './backlog-count.js';
import { type SqlReport, toStored } from './report-record.js';
import { LONGEST_TRUSTED_INTERVAL, REPORT_AGES, SqlReportStore } from './report-store.js';
import type { Sql } from './sql.js';
import { readDatabaseStatus } from './status.js';

/** The time between counts: the first of these that is `REST_FACTOR` times as long as a count takes. */
const INTERVALS = [5000, 15_000, LONGEST_TRUSTED_INTERVAL];
const SHORTEST_INTERVAL = INTERVALS[0]!;
const REST_FACTOR = 10;
const [SHORTEST_TIMEOUT, LONGEST_TIMEOUT] = [3000, 12_000];
const MAX_BYTES = 64 * 1024;
/** The report's share of a control bucket with a size limit. Rate limits and resets need the rest. */
const SHARE_OF_BUCKET = 1 / 8;

/**
 * Keeps the SQL report up to date. The worker that the report names counts the rows, and the others only read it when
 * it could be abandoned. So the load on the database does not grow with the number of instances.
 */
export class SqlReporter implements BackgroundService {
  private readonly context: Context;
  private readonly store: SqlReportStore;
  private readonly counter: BacklogCounter;
  private readonly loop: Loop;
  private rest = SHORTEST_INTERVAL;
  private lastCountMillis = 0;
  private hasClaimed = false;
  private isFailing = false;

  constructor(
    private readonly sql: Sql,
    private readonly control: ControlStore,
    private readonly worker: string,
  ) {
    this.context = sql.context;
    const { clock, shutdown } = this.context;
    this.store = new SqlReportStore(this.context);
    // A statement after the shutdown would make Prisma connect again, which can keep the process alive.
    this.counter = new BacklogCounter(clock, () => readDatabaseStatus(sql, shutdown.draining));
    // A failed pass rests as usual, because the loop's own backoff would repeat a count within a second.
    const pass = (): Promise<number> => this.pass().catch((error: unknown) => this.failed(error));
    this.loop = new Loop(clock, pass, (error) => this.failed(error));
  }

  start(): void {
    if (this.context.timings.pollInterval(SHORTEST_INTERVAL) < Infinity) this.loop.wake();
  }

  /** Does not wait for a count, so that a slow database cannot delay a shutdown. */
  drain(): void {
    void this.loop.stop();
  }

  private get isStopping(): boolean {
    return this.context.shutdown.draining.aborted;
  }

  /** Returns the time until the next pass. */
  private async pass(): Promise<number> {
    const { worker } = this;
    const now = await this.control.serverClock.now();
    const { value, revision = 0, writtenAt = 0 } = (await this.store.read()) ?? {};
    if (value?.worker === worker) return this.update(value, revision);

    // A new worker does not wait out a long `pollInterval`, because the report may be from the worker that it replaces.
    const longest = Math.max(LONGEST_TRUSTED_INTERVAL, this.hasClaimed ? this.sql.pollInterval : 0);
    const interval = Math.min(value?.interval ?? 0, longest);
    // The absolute value keeps a server's clock that was set back from blocking a takeover.
    const untilAbandoned = REPORT_AGES.abandoned * interval - Math.abs(now - writtenAt);
    if (untilAbandoned > 0) return untilAbandoned + Math.random() * 1000;
    // The claim comes before the count, so that instances which start together do not all count.
    const claim: SqlReport = { ...value, v: 1, worker, interval: SHORTEST_INTERVAL };
    const claimed = this.isStopping ? undefined : await this.store.replace(claim, revision);
    this.hasClaimed ||= claimed !== undefined;
    return claimed === undefined ? SHORTEST_INTERVAL : this.update(claim, claimed);
  }

  /**
   * Counts, and writes the report if it has changed or is due. A failed count renews nothing, so that a worker which
   * can reach the database takes over.
   */
  private async update(last: SqlReport, revision: number): Promise<number> {
    if (this.isStopping) return Infinity;
    const count = await this.counter.count(clamp(last.interval / 5, SHORTEST_TIMEOUT, LONGEST_TIMEOUT));
    if (this.isStopping) return Infinity;
    // Waiting for a count that still runs costs the database nothing, and its result must not get old.
    this.rest = count.millis === undefined ? SHORTEST_INTERVAL : this.restAfter(count.millis);
    const next =
      'error' in count ? { ...last, interval: this.intervalAfter(0), error: count.error } : await this.reportOf(count);
    const age = (next.counted?.at ?? 0) - (last.counted?.at ?? 0);
    // Half an interval is taken off, so that a timer which fires early does not put the renewal off.
    const isDue = Math.abs(age) > (REPORT_AGES.renewed - 0.5) * Math.min(last.interval, LONGEST_TRUSTED_INTERVAL);
    const hasChanged = !isDeepStrictEqual(withoutTime(next), withoutTime(last));
    if (hasChanged || isDue) await this.store.replace(next, revision);
    this.isFailing = false;
    return this.rest;
  }

  private async reportOf({ status, startedAt }: Count): Promise<SqlReport> {
    const { broker, clock } = this.context;
    const at = Math.round((await this.control.serverClock.now()) - (clock.now() - startedAt));
    const maxBytes = Math.min(MAX_BYTES, broker.maxPayload / 2, SHARE_OF_BUCKET * (await this.control.sizeLimit()));
    return { v: 1, worker: this.worker, interval: this.rest, counted: { at, ...toStored(status, maxBytes) } };
  }

  /** One slow count does not lengthen the rest, because it may only have waited for a lock or a connection. */
  private restAfter(countMillis: number): number {
    const usual = Math.min(countMillis, this.lastCountMillis);
    this.lastCountMillis = countMillis;
    return this.intervalAfter(usual);
  }

  /** An application that has raised `pollInterval` wants the database left alone for that long. */
  private intervalAfter(countMillis: number): number {
    const rest = INTERVALS.find((interval) => interval >= REST_FACTOR * countMillis) ?? LONGEST_TRUSTED_INTERVAL;
    return Math.max(rest, Math.ceil(this.sql.pollInterval));
  }

  /** Reports the first of consecutive failures. An outage of NATS and a full server are reported elsewhere. */
  private failed(cause: unknown): number {
    if (!this.isFailing && !this.isStopping && !isStorageFull(cause) && !failedWith(cause, 'unavailable')) {
      this.isFailing = true;
      const message = `The SQL backlogs cannot be stored, so the command line shows old ones: ${messageOf(cause)}.`;
      this.context.notifier.report(new Error(message, { cause }), { source: 'database' });
    }
    return this.rest;
  }
}

function withoutTime({ interval, error, counted }: SqlReport): unknown[] {
  return [interval, error, counted?.inbox, counted?.outbox];
}
