import { KeyValue, type RecordKind } from '../../broker/key-value.js';
import { orderBucket } from '../../core/topology/names.js';
import { digest } from '../../util/text.js';
import type { OrderingContext } from '../ordering/context.js';
import type { QueueParts } from '../ordering/partition-queues.js';
import type { Starts } from '../rate-limit/rate-window.js';
import { RATE_RECORD } from '../rate-limit/store.js';

const GROUP_STARTS: RecordKind = { ...RATE_RECORD, name: "record of a group's starts" };
/** The shortest time between two searches for expired records. */
const SWEEP_INTERVAL = 10_000;

/**
 * The recent starts of one partition's groups, for the next owner and for a group that has left memory. Their times are
 * stored by the server's clock, and given and returned by this process's.
 */
export class RateRecords {
  private readonly records: KeyValue<{ v: 1; starts: Starts }>;
  private readonly prefix: string;
  private sweepAt = -Infinity;
  private isSweeping = false;

  constructor(
    private readonly context: OrderingContext,
    private readonly parts: Pick<QueueParts, 'ownership' | 'partition'>,
    consumer: string,
    /** How long a record is needed after it was written. */
    private readonly lifetime: number,
  ) {
    const { broker, notifier, settings } = context;
    const report = (error: Error): void => notifier.report(error, { source: 'rate-limit', consumer });
    this.records = new KeyValue(broker, orderBucket(settings.service), GROUP_STARTS, report);
    this.prefix = `starts.${digest(16, consumer)}.${parts.partition}`;
  }

  read(key: string): Promise<Starts> {
    return this.inBucket(async () => {
      const starts = (await this.records.get(this.nameOf(key)))?.value?.starts ?? [];
      return shifted(starts, -(await this.serverAhead()));
    });
  }

  async write(key: string, starts: () => Starts): Promise<void> {
    await this.inBucket(async () => {
      const ahead = await this.serverAhead();
      await this.records.put(this.nameOf(key), { v: 1, starts: shifted(starts(), ahead) });
    });
    this.sweepAfter(this.lifetime);
  }

  /** Removes the expired records, if any are due. The bucket has no age limit, so they would otherwise stay. */
  async sweep(): Promise<void> {
    if (this.isSweeping || this.context.clock.now() < this.sweepAt) return;
    this.isSweeping = true;
    this.sweepAt = Infinity;
    await this.inBucket(async () => {
      // The records are in the order in which they were written, so the first that is still needed ends the search.
      for await (const { revision, writtenAt } of this.records.all(`${this.prefix}.*`)) {
        const left = writtenAt + this.lifetime - (await this.serverAhead()) - this.context.clock.now();
        if (left > 0) return this.sweepAfter(left);
        await this.records.remove(revision);
      }
    });
    this.isSweeping = false;
  }

  private sweepAfter(millis: number): void {
    this.sweepAt = Math.min(this.sweepAt, this.context.clock.now() + Math.max(millis, SWEEP_INTERVAL));
  }

  private nameOf(key: string): string {
    return `${this.prefix}.${digest(32, key)}`;
  }

  private async serverAhead(): Promise<number> {
    const { clock, control } = this.context;
    return (await control.stream.use(() => control.serverClock.now())) - clock.now();
  }

  private inBucket<T>(call: () => Promise<T>): Promise<T> {
    return this.parts.ownership.retryUntilSuccess(() => this.context.order.stream.use(call));
  }
}

function shifted(starts: Starts, millis: number): Starts {
  return starts.map(([time, count]) => [Math.ceil(time + millis), count]);
}
