/** Recent load, as a moving average. */
export interface Load {
  /** Handler runs a second. */
  rate: number;
  /** Seconds of handler time a second. 1 means that one handler runs all the time, which is the maximum for one key. */
  busy: number;
}

/** The recent load of one key. */
export interface KeyLoad extends Load {
  /** The key, cut to 100 characters. */
  key: string;
  /** The key's partition. */
  partition: number;
}

const TOP_KEYS = 10;
/** When this many keys are tracked, the half with the least load is dropped. A hot key is never in that half. */
const TRACKED_KEYS = 1024;
const MAX_KEY_LENGTH = 100;
/** The fraction of the average that each sample replaces. */
const SMOOTHING = 0.2;

/** A moving average, with the runs and the handler time that were counted since the last sample. */
interface Tally extends Load {
  readonly partition: number;
  runs: number;
  millis: number;
}

/** @internal Measures one worker's partitions and its hottest keys, in bounded memory. */
export class LoadMeter {
  private readonly partitions = new Map<number, Tally>();
  private keys = new Map<string, Tally>();
  private interval = 1000;

  constructor(private sampledAt: number) {}

  get loads(): Map<number, Load> {
    return new Map([...this.partitions].map(([partition, tally]) => [partition, rounded(tally)]));
  }

  get hotKeys(): KeyLoad[] {
    return this.heaviest(TOP_KEYS)
      .map(([key, tally]) => ({
        key: key.slice(0, MAX_KEY_LENGTH),
        partition: tally.partition,
        ...rounded(tally),
      }))
      .filter(({ rate }) => rate > 0);
  }

  /** Starts from the last owner's measurement, because otherwise a partition would look idle after each move. */
  adopt(partition: number, { rate, busy }: Load): void {
    this.partitions.set(partition, { partition, rate, busy, runs: 0, millis: 0 });
  }

  forget(partition: number): void {
    this.partitions.delete(partition);
    this.keys = new Map([...this.keys].filter(([, tally]) => tally.partition !== partition));
  }

  record(partition: number, key: string, millis: number): void {
    const total = this.partitions.get(partition);
    if (!total) return;
    let tally = this.keys.get(key);
    if (!tally) {
      if (this.keys.size >= TRACKED_KEYS) this.keys = new Map(this.heaviest(TRACKED_KEYS / 2));
      tally = { partition, rate: 0, busy: 0, runs: 0, millis: 0 };
      this.keys.set(key, tally);
    }
    total.runs++;
    total.millis += millis;
    tally.runs++;
    tally.millis += millis;
  }

  sample(now: number): void {
    if (now <= this.sampledAt) return;
    this.interval = now - this.sampledAt;
    this.sampledAt = now;
    for (const tally of [...this.partitions.values(), ...this.keys.values()]) {
      tally.rate += SMOOTHING * ((tally.runs * 1000) / this.interval - tally.rate);
      tally.busy += SMOOTHING * (tally.millis / this.interval - tally.busy);
      tally.runs = 0;
      tally.millis = 0;
    }
  }

  private heaviest(count: number): [string, Tally][] {
    const weight = ({ busy, millis }: Tally): number => busy + (SMOOTHING * millis) / this.interval;
    return [...this.keys].sort((a, b) => weight(b[1]) - weight(a[1])).slice(0, count);
  }
}

function rounded({ rate, busy }: Load): Load {
  return { rate: Math.round(rate * 100) / 100, busy: Math.round(busy * 10_000) / 10_000 };
}
