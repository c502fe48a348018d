import type { Placement } from '../../core/delivery/delivery.js';
import { type OrderStore, tableKey } from '../ordering/keys/order-store.js';
import type { Sql } from './sql.js';
import { reasonOf } from './sql-state.js';

/** A write to the lease table can lose to any worker's heartbeat, so it is tried this many times. */
const MAX_WRITES = 10;
/** Leaves the lease table's counter room to grow within the integers that JavaScript holds exactly. */
const HIGHEST_TOKEN = Number.MAX_SAFE_INTEGER - 2 ** 40;

/** The lease table has given the partition to another worker. */
class TakenOver extends Error {}

/**
 * Chooses the fencing tokens that one ordered handler commits with.
 *
 * The database's fence can be above the token of the partition's real owner, if the service ran on another NATS in
 * between, or if the lease table was restored from a backup. The owner then takes a higher token from the lease table,
 * in a write that succeeds only while it is the owner. So the fence is never lowered, former owners stay below it, and
 * later owners get tokens above it.
 */
export class Fence {
  /** For each partition: the token of its lease, and the one to commit with. */
  private readonly tokens = new Map<number, { leased: number; token: Promise<number> }>();

  constructor(
    private readonly sql: Sql,
    private readonly leaseTables: OrderStore['tables'],
    private readonly consumer: string,
  ) {}

  /**
   * Returns the token to commit with, or rejects if no commit could pass the fence. It reads the fence once for each
   * lease, and again after a failure.
   */
  tokenFor({ partition, fencingToken: leased }: Placement): Promise<number> {
    const known = this.tokens.get(partition);
    if (known?.leased === leased) return known.token;
    const token = this.choose(partition, leased);
    this.tokens.set(partition, { leased, token });
    token.catch(() => this.tokens.get(partition)?.token === token && this.tokens.delete(partition));
    return token;
  }

  /** Forgets a token after the database has refused a commit with it. */
  refused({ partition }: Placement, token: Promise<number>): void {
    if (this.tokens.get(partition)?.token === token) this.tokens.delete(partition);
  }

  private async choose(partition: number, leased: number): Promise<number> {
    const { tables, service, context } = this.sql;
    const [row] = await this.sql.query<{ token: string }>(
      `select token::text from ${tables.fences} where service = $1::text and consumer = $2::text and partition = ${partition}`,
      [service, this.consumer],
    );
    const fence = Number(row?.token ?? 0);
    if (fence <= leased) return leased;
    const state = `the fence of partition ${partition} of ${this.consumer} is at ${row!.token}, above its owner's token ${leased}`;
    try {
      const token = await this.drawAbove(fence, partition, leased);
      context.notifier.log(
        'warn',
        `In the database, ${state}, as after a move from another NATS. It goes on with ${token}.`,
      );
      return token;
    } catch (error) {
      if (error instanceof TakenOver) throw error;
      // eslint-disable-next-line preserve-caught-error -- A report shows only the innermost error, and the fix must be in it.
      throw new Error(
        `${state}, and no higher one could be drawn (${reasonOf(error)}). If this lasts, stop the handler's workers, ` +
          `delete its rows from ${tables.fences}, and start them again`,
      );
    }
  }

  private async drawAbove(fence: number, partition: number, leased: number): Promise<number> {
    if (fence > HIGHEST_TOKEN) throw new Error('the fence is too high for any token');
    const tables = this.leaseTables;
    const key = tableKey(this.consumer);
    for (let writes = 0; writes < MAX_WRITES; writes++) {
      const entry = await tables.get(key);
      const table = entry?.value;
      const slot = table?.partitions[partition];
      if (!table || !slot?.owner || slot.token !== leased)
        throw new TakenOver(`partition ${partition} has a later owner`);
      const counter = Math.max(table.counter, fence) + 1;
      if ((await tables.replace(key, { ...table, counter }, entry.revision)) !== undefined) return counter;
    }
    throw new Error('other workers kept changing the lease table');
  }
}
