import type { Entry } from '../../../broker/key-value.js';
import type { Layout } from '../layout.js';
import type { LeaseTable } from './lease-table.js';
import { type OrderStore, tableKey } from '../keys/order-store.js';

/** `split` says how the table's workers divide the messages. A table that the first release created has none. */
type StoredTable = LeaseTable & { split?: string };

/**
 * Reads and writes one handler's lease table for a coordinator. A table identifies its stream by `created`, which a
 * server restart can change, and starting a new table then would give a partition two owners. So workers that divide
 * the messages in the same way share the table, whichever creation time each of them saw.
 */
export class LeaseRecord {
  private readonly key: string;
  private readonly split: string;
  /** The latest creation time that any worker saw. The first release replaces a table that has an earlier time. */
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
