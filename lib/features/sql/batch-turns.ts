import { lockKey, type Sql } from './sql.js';
import { hasState, isConflict, SqlState } from './sql-state.js';
import type { SqlRoute } from './transactional.js';

/** How long batches take turns after a deadlock. */
const TAKE_TURNS_FOR = 60_000;
/** A batch runs without its turn after this wait, because the batch ahead may belong to a frozen worker. */
const MAX_WAIT_FOR_TURN = 5000;

/**
 * Makes one handler's batches take turns after a deadlock. Batches that lock shared rows or outbox keys in their
 * messages' order deadlock nearly every time, and PostgreSQL needs a second to notice each. The turn is an advisory
 * lock, so it is shared with every other worker that has met a deadlock.
 */
export class BatchTurns {
  private until = -Infinity;

  constructor(
    private readonly sql: Sql,
    private readonly route: SqlRoute,
  ) {}

  noteFailure(error: unknown): void {
    if (!isConflict(error) || !hasState(error, SqlState.deadlock)) return;
    const { clock, notifier } = this.sql.context;
    if (!this.areTaken) {
      const advice =
        "To keep them parallel, write rows and use outbox keys in a fixed order, not in the messages' order";
      notifier.log('warn', `${this.route.label} met a deadlock, so its batches take turns for a minute. ${advice}.`);
    }
    this.until = clock.now() + TAKE_TURNS_FOR;
  }

  /** The turn ends with the transaction. It must be the first lock, or the wait for it could deadlock too. */
  async waitForTurn(tx: unknown): Promise<void> {
    if (!this.areTaken) return;
    const { settings, service } = this.sql;
    await this.sql.query(
      `do $$ declare usual text := current_setting('lock_timeout'); begin
         perform set_config('lock_timeout', '${MAX_WAIT_FOR_TURN}', true);
         perform pg_advisory_xact_lock(${lockKey('turn', settings.schema, service, this.route.consumer)});
         perform set_config('lock_timeout', usual, true);
       exception when lock_not_available then null; end $$`,
      [],
      tx,
    );
  }

  private get areTaken(): boolean {
    return this.sql.context.clock.now() < this.until;
  }
}
