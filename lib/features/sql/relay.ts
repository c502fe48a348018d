import { failedWith } from '../../broker/broker.js';
import { delayAfter } from '../../core/retries/backoff-policy.js';
import { LostStreams } from '../publishing/lost-streams.js';
import type { Outgoing } from '../publishing/outgoing.js';
import { delayOf } from '../scheduling/timing.js';
import type { PublishingContext } from '../publishing/context.js';
import { sleep } from '../../util/clock.js';
import { clamp, formatDuration } from '../../util/duration.js';
import { toError } from '../../util/error-text.js';
import { Loop } from '../../util/loop.js';
import { show } from '../../util/text.js';
import { type Deferral, markRows, type OutboxRow, readRows, takeTurn } from './outbox-table.js';
import { RelayProgress } from './relay-progress.js';
import type { Sql } from './sql.js';
import { reasonOf } from './sql-state.js';
import { shownText } from './stored-message.js';

const PUBLISH_TIMEOUT = 2000;
/** A key's rows go one at a time, so after this long the rest of them wait for the next batch. */
const BATCH_TIME = 1000;
const LONGEST_DELAY = 60_000;
const BACKOFF = { initial: 500, factor: 2, max: LONGEST_DELAY, jitter: 0 };
/** The relay that is at work may have read its batch before the commit that woke this one. */
const WHEN_ANOTHER_WORKS = 25;
/** The longer the other keeps its turn, the less often this one asks. */
const WHEN_ANOTHER_IS_STUCK = 1000;
const WHEN_DISCONNECTED = 100;
/** A missing stream fails every row, and must not flood the log. */
const MAX_REPORTS_PER_BATCH = 10;

interface Batch {
  readonly sent: OutboxRow[];
  readonly deferrals: Deferral[];
  readonly endsAt: number;
  failures: number;
}

/** Publishes committed outbox rows: keys side by side, each key in order. The service's instances take turns. */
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

  /** Publishes what is committed by now, and not what other instances go on committing. */
  async drain(): Promise<void> {
    const { clock, shutdown } = this.publishing;
    await this.stop();
    try {
      const [newest] = await this.sql.query<{ id: string }>(
        `select coalesce(max(id), 0)::text as id from ${this.sql.tables.outbox}`,
        [],
      );
      while (!shutdown.expired.aborted) {
        if (!this.publishing.connection.isConnected)
          throw new Error('NATS is not connected, so its rows wait for the next relay');
        const pass = await this.pass();
        if (!pass) await sleep(clock, WHEN_ANOTHER_WORKS);
        else if (!pass.rows.some(({ row }) => BigInt(row) <= BigInt(newest!.id)) || !pass.movedOn) return;
      }
    } catch (error) {
      this.report(error);
    }
  }

  private async poll(): Promise<number> {
    const { progress } = this;
    progress.batchBegan();
    if (!this.publishing.connection.isConnected) {
      progress.blocked('NATS is disconnected', true);
      return WHEN_DISCONNECTED;
    }
    const pass = await this.pass().catch((error: unknown) => {
      progress.blocked(reasonOf(error), true);
      throw error;
    });
    if (!pass) {
      progress.blocked("another instance holds the relay's lock, and may be frozen", false);
      return clamp(progress.blockedFor / 4, WHEN_ANOTHER_WORKS, WHEN_ANOTHER_IS_STUCK);
    }
    progress.batchEnded({ hasSent: pass.hasSent, wasEmpty: pass.rows.length === 0 && pass.retryIn === Infinity });
    return pass.rows.length > 0 ? 0 : Math.max(1, Math.min(pass.retryIn, this.sql.pollInterval));
  }

  /** One batch, in one transaction. Gives nothing if it is another relay's turn. */
  private pass(): Promise<{ rows: OutboxRow[]; retryIn: number; hasSent: boolean; movedOn: boolean } | undefined> {
    const { sql } = this;
    return sql.transaction(async (tx) => {
      const turn = await takeTurn(sql, tx);
      if (!turn) return undefined;
      const rows = await readRows(sql, tx, 'fresh');
      if (turn.retryIn <= 0) rows.push(...(await readRows(sql, tx, 'due')));
      const { sent, deferrals } = await this.publishAll(rows);
      await markRows(sql, tx, sent, deferrals);
      const hasSent = sent.length > 0;
      return { rows, ...turn, hasSent, movedOn: hasSent || rows.some(({ wasDeferred }) => !wasDeferred) };
    });
  }

  private async publishAll(rows: readonly OutboxRow[]): Promise<Batch> {
    const endsAt = this.publishing.clock.now() + BATCH_TIME;
    const batch: Batch = { sent: [], deferrals: [], failures: 0, endsAt };
    const lanes = new Map<string | OutboxRow, OutboxRow[]>();
    for (const row of rows) {
      // It is freed when the row before it is sent. The delay is for when an operator deletes that row instead.
      if (row.isBehind) batch.deferrals.push({ row: row.row, delay: LONGEST_DELAY });
      else if (!lanes.get(row.key ?? row)?.push(row)) lanes.set(row.key ?? row, [row]);
    }
    await Promise.all([...lanes.values()].map((lane) => this.publishInOrder(lane, batch)));
    const unreported = batch.failures - MAX_REPORTS_PER_BATCH;
    if (unreported > 0) this.report(new Error(`${unreported} more rows of the batch failed. status() lists them`));
    return batch;
  }

  private async publishInOrder(lane: readonly OutboxRow[], batch: Batch): Promise<void> {
    const { clock } = this.publishing;
    for (const row of lane) {
      const { message } = row;
      try {
        if (message instanceof Error) throw message;
        await this.publish(message).catch((error: unknown) => this.publishToLostStream(message, error));
      } catch (error) {
        // A lost connection is no fault of the row's, which stays as it is.
        if (this.publishing.connection.isConnected) batch.deferrals.push(this.failed(row, error, ++batch.failures));
        return;
      }
      batch.sent.push(row);
      if (clock.now() > batch.endsAt) return;
    }
  }

  private async publish(message: Outgoing): Promise<void> {
    const { broker, schedules } = this.publishing;
    const { data, headers, size } = message;
    if (size > broker.maxPayload) throw new Error(`it is ${size} bytes, and max_payload is ${broker.maxPayload}`);
    const timing = delayOf(headers);
    const subject = timing ? await schedules.subjectFor({ ...message, timing }) : message.subject;
    await broker.publish(subject, data, headers, PUBLISH_TIMEOUT);
  }

  /** A core subscriber on the subject turns a missing stream into a timeout, after which the row waits for its retry. */
  private async publishToLostStream(message: Outgoing, error: unknown): Promise<void> {
    if (!failedWith(error, 'no-responders', 'unavailable') || !this.publishing.connection.isConnected) throw error;
    const isThere = await this.lostStreams.recreateFor(message.subject);
    if (!isThere || !failedWith(error, 'no-responders')) throw error;
    await this.publish(message);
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
