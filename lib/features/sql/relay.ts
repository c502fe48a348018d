import { failedWith } from '../../broker/broker.js';
import { TTL } from '../../broker/timing-headers.js';
import { delayAfter } from '../../core/retries/backoff-policy.js';
import { LostStreams } from '../publishing/lost-streams.js';
import type { Outgoing } from '../publishing/outgoing.js';
import type { PublishResult } from '../publishing/publish-error.js';
import { type IsEarlier, TimerChange } from '../scheduling/timer-change.js';
import { delayOf } from '../scheduling/timing.js';
import type { PublishingContext } from '../publishing/context.js';
import { sleep } from '../../util/clock.js';
import { clamp, formatDuration } from '../../util/duration.js';
import { toError } from '../../util/error-text.js';
import { Loop } from '../../util/loop.js';
import { show } from '../../util/text.js';
import { type Deferral, markRows, type OutboxRow, readRows, tryLockRelay } from './outbox-table.js';
import { RelayProgress } from './relay-progress.js';
import type { Sql } from './sql.js';
import { reasonOf } from './sql-state.js';
import { shownText } from './stored-message.js';

const PUBLISH_TIMEOUT = 2000;
/** A change of a timer takes several requests, and may have to wait for a firing. */
const TIMER_TIMEOUT = 5000;
/**
 * A batch's time limit. A key's rows are published one at a time, and those left after this time wait for the next
 * batch.
 */
const BATCH_TIME = 1000;
const LONGEST_DELAY = 60_000;
const BACKOFF = { initial: 500, factor: 2, max: LONGEST_DELAY, jitter: 0 };
/**
 * The shortest wait before trying the lock again. Its holder may have read its batch before the commit that woke this
 * relay.
 */
const MIN_LOCK_RETRY_DELAY = 25;
/** The longest wait before trying the lock again. The wait grows the longer another relay holds the lock. */
const MAX_LOCK_RETRY_DELAY = 1000;
const DISCONNECTED_RETRY_DELAY = 100;
/** Reports are limited, because a missing stream fails every row and would flood the log. */
const MAX_REPORTS_PER_BATCH = 10;
const NO_STREAMS = 'the declared streams are not set up';

interface Batch {
  readonly sent: OutboxRow[];
  readonly deferrals: Deferral[];
  readonly endsAt: number;
  failures: number;
}

/**
 * Publishes committed outbox rows: different keys concurrently, and each key in order. A lock lets only one of the
 * service's instances do so at a time.
 */
export class Relay {
  readonly progress: RelayProgress;
  private readonly lostStreams: LostStreams;
  private readonly loop: Loop;
  private readonly report: (error: unknown) => void;

  constructor(
    private readonly sql: Sql,
    private readonly publishing: PublishingContext,
  ) {
    this.progress = new RelayProgress(sql);
    this.lostStreams = new LostStreams(publishing);
    this.report = sql.reporter('The outbox could not be relayed', { source: 'outbox' });
    this.loop = new Loop(publishing.clock, () => this.poll(), this.report);
  }

  wake(): void {
    this.loop.wake();
  }

  stop(): Promise<void> {
    return this.loop.stop();
  }

  /** Publishes the rows that are already committed. It does not wait for those that other instances keep committing. */
  async drain(): Promise<void> {
    const { clock, connection, shutdown } = this.publishing;
    await this.stop();
    try {
      const [newest] = await this.sql.query<{ id: string }>(
        `select coalesce(max(id), 0)::text as id from ${this.sql.tables.outbox}`,
        [],
      );
      while (!shutdown.expired.aborted) {
        if (!connection.isConnected) throw new Error('NATS is not connected, so its rows wait for the next relay');
        if (this.awaitsStreams) throw new Error(`${NO_STREAMS}, so its rows wait for the next relay`);
        const pass = await this.pass();
        if (!pass) await sleep(clock, MIN_LOCK_RETRY_DELAY);
        else if (!pass.rows.some(({ row }) => BigInt(row) <= BigInt(newest!.id)) || !pass.madeProgress) return;
      }
    } catch (error) {
      this.report(error);
    }
  }

  /** Until the declared streams are set up, a row would fail, or reach an interest stream that nothing reads yet. */
  private get awaitsStreams(): boolean {
    return this.publishing.connection.backgroundStart?.isDone('streams') === false;
  }

  private async poll(): Promise<number> {
    const { progress } = this;
    progress.batchBegan();
    if (this.awaitsStreams) {
      progress.blocked(NO_STREAMS, true);
      return Infinity;
    }
    if (!this.publishing.connection.isConnected) {
      progress.blocked('NATS is disconnected', true);
      return DISCONNECTED_RETRY_DELAY;
    }
    const pass = await this.pass().catch((error: unknown) => {
      progress.blocked(reasonOf(error), true);
      throw error;
    });
    if (!pass) {
      progress.blocked("another instance holds the relay's lock, and may be frozen", false);
      return clamp(progress.blockedFor / 4, MIN_LOCK_RETRY_DELAY, MAX_LOCK_RETRY_DELAY);
    }
    progress.batchEnded({ hasSent: pass.hasSent, wasEmpty: pass.rows.length === 0 && pass.retryIn === Infinity });
    return pass.rows.length > 0 ? 0 : Math.max(1, Math.min(pass.retryIn, this.sql.pollInterval));
  }

  /** Publishes one batch in one transaction. Returns `undefined` if another relay holds the lock. */
  private pass(): Promise<{ rows: OutboxRow[]; retryIn: number; hasSent: boolean; madeProgress: boolean } | undefined> {
    const { sql } = this;
    return sql.transaction(async (tx) => {
      const lock = await tryLockRelay(sql, tx);
      if (!lock) return undefined;
      const rows = await readRows(sql, tx, 'fresh');
      if (lock.retryIn <= 0) rows.push(...(await readRows(sql, tx, 'due')));
      const { sent, deferrals } = await this.publishAll(rows);
      await markRows(sql, tx, sent, deferrals);
      const hasSent = sent.length > 0;
      return { rows, ...lock, hasSent, madeProgress: hasSent || rows.some(({ wasDeferred }) => !wasDeferred) };
    });
  }

  private async publishAll(rows: readonly OutboxRow[]): Promise<Batch> {
    const endsAt = this.publishing.clock.now() + BATCH_TIME;
    const batch: Batch = { sent: [], deferrals: [], failures: 0, endsAt };
    const rowsByKey = new Map<string | OutboxRow, OutboxRow[]>();
    for (const row of rows) {
      // Such a row is freed when the row before it is sent. The delay covers an operator deleting that row instead.
      if (row.isBehind) batch.deferrals.push({ row: row.row, delay: LONGEST_DELAY });
      else if (!rowsByKey.get(row.key ?? row)?.push(row)) rowsByKey.set(row.key ?? row, [row]);
    }
    await Promise.all([...rowsByKey.values()].map((keyRows) => this.publishInOrder(keyRows, batch)));
    const unreported = batch.failures - MAX_REPORTS_PER_BATCH;
    if (unreported > 0) this.report(new Error(`${unreported} more rows of the batch failed. status() lists them`));
    return batch;
  }

  private async publishInOrder(keyRows: readonly OutboxRow[], batch: Batch): Promise<void> {
    const { clock, tracer } = this.publishing;
    for (const row of keyRows) {
      const { message } = row;
      // A relay that died before it marked this batch may have sent any of the key's rows.
      const isEarlier: IsEarlier = (id) => {
        const place = keyRows.findIndex((each) => !(each.message instanceof Error) && each.message.id === id);
        return place < 0 ? undefined : BigInt(keyRows[place]!.row) < BigInt(row.row);
      };
      try {
        if (message instanceof Error) throw message;
        const send = (): Promise<PublishResult> =>
          this.publish(message, isEarlier).catch((error: unknown) =>
            this.publishToLostStream(message, isEarlier, error),
          );
        await (tracer ? tracer.relay(message, send) : send());
      } catch (error) {
        // A lost connection is not the row's fault, so the row is left unchanged.
        if (this.publishing.connection.isConnected) batch.deferrals.push(this.failed(row, error, ++batch.failures));
        return;
      }
      batch.sent.push(row);
      if (clock.now() > batch.endsAt) return;
    }
  }

  private async publish(message: Outgoing, isEarlier: IsEarlier): Promise<PublishResult> {
    const { broker, clock, schedules } = this.publishing;
    const { data, headers, size } = message;
    if (size > broker.maxPayload) throw new Error(`it is ${size} bytes, and max_payload is ${broker.maxPayload}`);
    if (message.timing?.timer !== undefined) {
      const stored = await schedules.changeTimer(new TimerChange(message, isEarlier), clock.now() + TIMER_TIMEOUT);
      return { id: message.id, ...stored, duplicate: false };
    }
    const timing = delayOf(headers);
    // A row from before the first connection was not checked, and an old server would silently ignore its TTL.
    if (this.publishing.connection.backgroundStart && headers.has(TTL))
      schedules.checkServer({ ...message, timing: { option: 'ttl', dueAt: undefined, expires: true } });
    const subject = timing ? await schedules.subjectFor({ ...message, timing }) : message.subject;
    return { id: message.id, ...(await broker.publish(subject, data, headers, PUBLISH_TIMEOUT)) };
  }

  /**
   * Recreates a missing stream, and publishes again. A core NATS subscriber on the subject turns a missing stream into
   * a timeout. In that case the row waits for its retry.
   */
  private async publishToLostStream(message: Outgoing, isEarlier: IsEarlier, error: unknown): Promise<PublishResult> {
    if (!failedWith(error, 'no-responders', 'unavailable') || !this.publishing.connection.isConnected) throw error;
    const isThere = await this.lostStreams.recreateFor(message.subject);
    if (!isThere || !failedWith(error, 'no-responders')) throw error;
    return this.publish(message, isEarlier);
  }

  private failed({ row, key, attempts, subject }: OutboxRow, thrown: unknown, nth: number): Deferral {
    const cause = failedWith(thrown, 'no-responders')
      ? new Error('no stream holds this subject, or its stream has no leader')
      : toError(thrown);
    const delay = delayAfter(BACKOFF, attempts + 1, cause);
    const heldBack = key === null ? '' : `, holding back the key ${show(shownText(key))}`;
    const phrase = `Outbox row ${row} could not be published to ${subject}, and is tried again in ${formatDuration(delay)}`;
    if (nth <= MAX_REPORTS_PER_BATCH) this.sql.reporter(phrase + heldBack, { source: 'outbox', subject })(cause);
    return { row, delay, error: cause.message };
  }
}
