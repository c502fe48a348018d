import { ApiCode, isStorageFull, unless } from '../../broker/broker.js';
import { KeyValue, type RecordKind } from '../../broker/key-value.js';
import type { Context } from '../context.js';
import type { OwnStreamUse } from '../needs/own-stream-needs.js';
import { controlBucket } from '../topology/names.js';
import { readSubject } from '../topology/permissions.js';
import { sleep } from '../../util/clock.js';
import { toError } from '../../util/error-text.js';
import { retryPaced, TRY_AGAIN } from '../../util/retry.js';
import { digest } from '../../util/text.js';
import { CONSUMER_RECORD, EPOCH_RECORD } from './control-records.js';
import type { HandlerDescription } from './handler-description.js';
import { OwnStream } from './own-stream.js';
import { ServerClock } from './server-clock.js';

/** How often a record is written again while the server is out of storage. */
const DEFERRED_WRITE_INTERVAL = 2000;

/** A handler that the service has, or had. */
export interface ConsumerRecord {
  readonly consumer: string;
  /** The user's stream. */
  readonly stream: string;
  /** The name of its `ConsumerKind`. */
  readonly kind: string;
  /** `false` for an ordered handler that reads the user's stream itself. */
  readonly copy?: boolean | undefined;
  /** True if the handler has that option. */
  readonly circuitBreaker?: boolean;
  /** It is missing if an earlier release wrote the record. */
  readonly handler?: HandlerDescription | undefined;
  /** The name of this process's own consumer, for a broadcast. It is not stored. */
  readonly instance?: string;
}

/**
 * The service's control bucket. It describes the service to operators' tools, which do not have its code, and carries
 * their changes to its workers.
 */
export class ControlStore {
  readonly stream: OwnStream;
  readonly serverClock: ServerClock;
  private readonly consumers: KeyValue<ConsumerRecord & { v: 1 }>;
  private readonly epochs: KeyValue<{ v: 1; epoch: number }>;
  private readonly annotations = new Map<string, Partial<ConsumerRecord>>();

  constructor(private readonly context: Context) {
    const { broker, clock } = context;
    this.consumers = this.records(CONSUMER_RECORD);
    this.epochs = this.records(EPOCH_RECORD);
    this.stream = new OwnStream(broker, this.consumers.streamConfig(0));
    this.serverClock = new ServerClock(broker, clock, this.stream.name);
  }

  get use(): OwnStreamUse {
    return {
      stream: this.stream,
      purpose: 'handlers, rate limits and progress',
      essentials: { max_age: 0 },
      access: { worker: ['write', 'read'], operator: ['inspect', 'write', 'read'] },
      probes: [this.consumers.subject('0.0'), readSubject(this.stream.name)],
    };
  }

  /** Returns the most bytes that the bucket can hold, which is `Infinity` if it has no limit. */
  async sizeLimit(): Promise<number> {
    const limit = (await this.context.broker.stream(this.stream.name))?.config.max_bytes ?? 0;
    return limit > 0 ? limit : Infinity;
  }

  /** Opens the bucket for one kind of record. A feature keeps its own kinds here, under keys made by `controlKey`. */
  records<T>(kind: RecordKind): KeyValue<T> {
    const { broker, settings } = this.context;
    return new KeyValue<T>(broker, controlBucket(settings.service), kind, (error) => this.report(error));
  }

  /**
   * Writes a record that describes the service to operators' tools. If the server is out of storage, the record is
   * written later and start-up goes on, because only a running worker can make room.
   */
  async describe<T>(bucket: KeyValue<T>, key: string, value: T): Promise<void> {
    const write = (): Promise<number> => this.stream.use(() => bucket.put(key, value));
    try {
      await write();
    } catch (error) {
      if (!isStorageFull(error)) throw error;
      const stored = await bucket.get(key);
      if (stored?.corrupt || JSON.stringify(stored?.value) !== JSON.stringify(value)) void this.writeLater(write);
    }
  }

  /** Adds a feature's fields to the record that `addConsumer` writes later. */
  annotateConsumer(consumer: string, fields: Pick<ConsumerRecord, 'circuitBreaker'>): void {
    this.annotations.set(consumer, fields);
  }

  async addConsumer({ consumer, stream, kind, copy, handler }: ConsumerRecord): Promise<void> {
    const record = { v: 1 as const, consumer, stream, kind, ...(copy === false && { copy }) };
    await this.describe(this.consumers, controlKey('consumer', consumer), {
      ...record,
      ...this.annotations.get(consumer),
      handler,
    });
  }

  async consumer(name: string): Promise<ConsumerRecord | undefined> {
    return (await unlessNeverStarted(this.consumers.get(controlKey('consumer', name))))?.value;
  }

  async allConsumers(): Promise<ConsumerRecord[]> {
    // An instance that starts meanwhile can write a record again with other options. The later one counts.
    const records = await allRecords(this.consumers, 'consumer.*');
    return [...new Map(records.map((record) => [record.consumer, record])).values()];
  }

  async epoch(consumer: string): Promise<number> {
    return (await this.stream.use(() => this.epochs.get(controlKey('epoch', consumer))))?.value?.epoch ?? 0;
  }

  /** Returns a number that changes with each reset by an operator. */
  async lastReset(consumer: string): Promise<number> {
    return (await this.epochs.get(controlKey('epoch', consumer)))?.revision ?? 0;
  }

  async noteReset(consumer: string, raisesEpoch: boolean): Promise<void> {
    const key = controlKey('epoch', consumer);
    await retryPaced(this.context.clock, async () => {
      const { value, revision = 0, corrupt } = (await this.epochs.get(key)) ?? {};
      // An epoch never exceeds its record's revision, so the next revision is an unused epoch.
      const epoch = corrupt && raisesEpoch ? revision + 1 : (value?.epoch ?? 0) + Number(raisesEpoch);
      return (await this.epochs.replace(key, { v: 1, epoch }, revision)) ?? TRY_AGAIN;
    });
  }

  private async writeLater(write: () => Promise<unknown>): Promise<void> {
    const { clock, shutdown } = this.context;
    for (;;) {
      await sleep(clock, DEFERRED_WRITE_INTERVAL, shutdown.draining);
      if (shutdown.draining.aborted) return;
      try {
        await write();
        return;
      } catch (error) {
        // The health check already reports a full server.
        if (!isStorageFull(error)) this.report(toError(error));
      }
    }
  }

  private report(error: Error): void {
    this.context.notifier.report(error, { source: 'consumer' });
  }
}

export function controlKey(kind: string, name: string): string {
  return `${kind}.${digest(16, name)}`;
}

export async function allRecords<T>(bucket: KeyValue<T>, filter: string): Promise<T[]> {
  // The records are deduplicated by their JSON, because an instance that starts meanwhile writes its records again.
  const values = new Map<string, T>();
  let entry = await unlessNeverStarted(bucket.after(filter, 0));
  for (; entry; entry = await bucket.after(filter, entry.revision)) {
    if (entry.value) values.set(JSON.stringify(entry.value), entry.value);
  }
  return [...values.values()];
}

function unlessNeverStarted<T>(read: Promise<T>): Promise<T | undefined> {
  return unless([ApiCode.streamNotFound], read);
}
