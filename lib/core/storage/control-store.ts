import { ApiCode, type Broker, unless } from '../../broker/broker.js';
import type { ReportCorrupt } from '../../broker/corrupt-record.js';
import { KeyValue } from '../../broker/key-value.js';
import { controlBucket } from '../topology/names.js';
import { type Clock, pauseAfter, sleep } from '../../util/clock.js';
import { digest } from '../../util/text.js';
import { CONSUMER_RECORD, COPY_RECORD, EPOCH_RECORD, RATE_RECORD, SOURCE_RECORD } from './control-records.js';
import { OwnStream } from './own-stream.js';
import { type Rate, type Starts, takeStarts } from '../../features/rate-limit/rate-window.js';
import { ServerClock } from './server-clock.js';

/** A handler that the service has, or had. */
export interface ConsumerRecord {
  readonly consumer: string;
  /** The user's stream. */
  readonly stream: string;
  readonly kind: 'shared' | 'ordered' | 'staged' | 'broadcast';
  /** `false` for an ordered handler that reads the user's stream itself. */
  readonly copy?: boolean | undefined;
  /** The name of this process's own consumer, for a broadcast. It is not stored. */
  readonly instance?: string;
}

/** What an operator's tools have to know of a service whose code they do not have, and what they tell its workers. */
export class ControlStore {
  readonly stream: OwnStream;
  /** The records of sources, which `sourcing/` describes. */
  readonly sources: KeyValue<unknown>;
  private readonly consumers: KeyValue<ConsumerRecord & { v: 1 }>;
  private readonly copies: KeyValue<{ v: 1; stream: string }>;
  private readonly epochs: KeyValue<{ v: 1; epoch: number }>;
  private readonly rates: KeyValue<{ v: 1; starts: Starts }>;
  private readonly serverClock: ServerClock;

  constructor(
    broker: Broker,
    private readonly clock: Clock,
    service: string,
    report?: ReportCorrupt,
  ) {
    const bucket = controlBucket(service);
    this.consumers = new KeyValue(broker, bucket, CONSUMER_RECORD, report);
    this.copies = new KeyValue(broker, bucket, COPY_RECORD, report);
    this.epochs = new KeyValue(broker, bucket, EPOCH_RECORD, report);
    this.stream = new OwnStream(broker, this.consumers.streamConfig(0));
    this.rates = new KeyValue(broker, bucket, RATE_RECORD, report);
    this.sources = new KeyValue(broker, bucket, SOURCE_RECORD, report);
    this.serverClock = new ServerClock(broker, clock, this.stream.name);
  }

  /** A subject like those that it writes to. */
  get sampleSubject(): string {
    return this.consumers.subject('0.0');
  }

  async addConsumer({ consumer, stream, kind, copy }: ConsumerRecord): Promise<void> {
    const record = { v: 1 as const, consumer, stream, kind, ...(copy === false && { copy }) };
    await this.stream.use(() => this.consumers.put(keyOf('consumer', consumer), record));
  }

  /** Notes a declared stream that has sources or is a mirror. */
  async addCopy(stream: string): Promise<void> {
    await this.stream.use(() => this.copies.put(keyOf('copy', stream), { v: 1, stream }));
  }

  async consumer(name: string): Promise<ConsumerRecord | undefined> {
    return (await unlessNeverStarted(this.consumers.get(keyOf('consumer', name))))?.value;
  }

  allConsumers(): Promise<ConsumerRecord[]> {
    return all(this.consumers, 'consumer.*');
  }

  async allCopies(): Promise<string[]> {
    return (await all(this.copies, 'copy.*')).map(({ stream }) => stream);
  }

  async epoch(consumer: string): Promise<number> {
    return (await this.stream.use(() => this.epochs.get(keyOf('epoch', consumer))))?.value?.epoch ?? 0;
  }

  /** Takes up to so many starts from the budget that a handler's instances share. */
  takeStarts(consumer: string, rate: Rate, wanted: number): Promise<{ granted: number; reopensIn: number }> {
    const key = keyOf('rate', consumer);
    return this.stream.use(async () => {
      const { value, revision = 0 } = (await this.rates.get(key)) ?? {};
      const { starts, ...taken } = takeStarts(value?.starts ?? [], rate, await this.serverClock.now(), wanted);
      const isOurs = taken.granted === 0 || (await this.rates.replace(key, { v: 1, starts }, revision));
      return isOurs ? taken : { granted: 0, reopensIn: 0 };
    });
  }

  /** Differs after each reset that an operator has made. */
  async lastReset(consumer: string): Promise<number> {
    return (await this.epochs.get(keyOf('epoch', consumer)))?.revision ?? 0;
  }

  async noteReset(consumer: string, raisesEpoch: boolean): Promise<void> {
    const key = keyOf('epoch', consumer);
    for (let tries = 1; ; tries++) {
      const { value, revision = 0, corrupt } = (await this.epochs.get(key)) ?? {};
      // No epoch has ever exceeded its record's revision, so the one after that is unused.
      const epoch = corrupt && raisesEpoch ? revision + 1 : (value?.epoch ?? 0) + Number(raisesEpoch);
      if (await this.epochs.replace(key, { v: 1, epoch }, revision)) return;
      await sleep(this.clock, pauseAfter(tries));
    }
  }
}

function keyOf(kind: string, name: string): string {
  return `${kind}.${digest(16, name)}`;
}

async function all<T>(bucket: KeyValue<T>, filter: string): Promise<T[]> {
  // By their JSON, as an instance that starts meanwhile writes its records again, further on.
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
