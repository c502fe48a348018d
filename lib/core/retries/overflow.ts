/** The records have errors of up to 16 KB, and usually of about 1 KB. */
const MAX_RECORDS = 20_000;
const MAX_BYTES = 32 * 1024 * 1024;

interface Kept<T> {
  readonly key: string;
  readonly record: T;
  readonly bytes: number;
}

/**
 * Keeps the records that a full bucket has refused, in this process's memory. Without them no failed message could use up
 * its attempts, so the bucket would never get room again. At its bounds it forgets the oldest.
 */
export class Overflow<T> {
  /** By their number, oldest first. The numbers are negative, so that they cannot be taken for revisions. */
  private readonly kept = new Map<number, Kept<T>>();
  private readonly numbers = new Map<string, number>();
  private lastNumber = 0;
  private bytes = 0;

  get(key: string): { record: T; revision: number } | undefined {
    const revision = this.numbers.get(key);
    return revision === undefined ? undefined : { record: structuredClone(this.kept.get(revision)!.record), revision };
  }

  /** Returns the number by which the record is removed. */
  put(key: string, record: T): number {
    this.forget(key);
    const bytes = JSON.stringify(record).length;
    this.kept.set(--this.lastNumber, { key, record: structuredClone(record), bytes });
    this.numbers.set(key, this.lastNumber);
    this.bytes += bytes;
    for (const oldest of this.kept.keys()) {
      if (this.kept.size <= MAX_RECORDS && this.bytes <= MAX_BYTES) break;
      this.remove(oldest);
    }
    return this.lastNumber;
  }

  forget(key: string): void {
    this.remove(this.numbers.get(key) ?? 0);
  }

  /** Returns the key of the removed record. */
  remove(number: number): string | undefined {
    const kept = this.kept.get(number);
    if (!kept) return undefined;
    this.kept.delete(number);
    this.numbers.delete(kept.key);
    this.bytes -= kept.bytes;
    return kept.key;
  }
}
