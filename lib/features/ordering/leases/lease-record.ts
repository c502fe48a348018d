import type { Entry } from '../../../broker/key-value.js';
import type { Layout } from '../layout.js';
import type { LeaseTable } from './lease-table.js';
import { type OrderStore, tableKey } from '../keys/order-store.js';

/** `split` says how its workers divide the messages. A table that the first release began has none. */
type StoredTable = LeaseTable & { split?: string };

/**
 * One handler's lease table, as a coordinator reads and writes it. A table names its stream by `created`, which a
 * restart can change, and starting it afresh then would give a partition two owners. So workers that divide the
 * messages in the same way share the table, whatever time each of them saw.
 */
export class LeaseRecord {
  private readonly key: string;
  private readonly split: string;
  /** The latest time that any worker saw. A worker of the first release would replace a table with an earlier one. */
  private latest: string;

  constructor(
    private readonly order: OrderStore,
    private readonly layout: Layout,
    private readonly created: string,
  ) {
    const { consumer, origin, filter, keyTokens, copy = true } = layout;
    this.key = tableKey(consumer);
    this.split = JSON.stringify([origin, filter, keyTokens, copy]);
    this.latest = created;
  }

  async read(): Promise<Entry<LeaseTable> | undefined> {
    const entry = await this.order.stream.use(() => this.order.tables.get(this.key));
    const table: StoredTable | undefined = entry?.value;
    if (table?.partitions.length !== this.layout.partitions || (table.split ?? this.split) !== this.split) return entry;
    if (Date.parse(table.layout) > Date.parse(this.latest)) this.latest = table.layout;
    return { ...entry!, value: { ...table, layout: this.created } };
  }

  replace(table: LeaseTable, revision: number): Promise<number | undefined> {
    const stored: StoredTable = { ...table, layout: this.latest, split: this.split };
    return this.order.stream.use(() => this.order.tables.replace(this.key, stored, revision));
  }
}
