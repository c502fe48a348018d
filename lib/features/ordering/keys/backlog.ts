import { allEnded } from '../../../util/all-ended.js';
import type { ReadGate } from '../../../util/read-gate.js';
import type { GivesUp, Job, KeyQueueStore } from './key-queue-ports.js';
import { VersionIndex } from './version-index.js';

/**
 * A backlog is treated as short for this many entries. The server finds a short one fastest from the stream's start,
 * through its index of subjects. That takes time for every entry of the key, so a long one is read from the middle.
 */
const SHORT_BACKLOG = 4;

/** Ends a key's work if its partition stops while the key waits for its turn to read. It is not a failure. */
export class ReadCancelled extends Error {}

/** What the backlogs of one partition share. */
export interface BacklogParts<J extends Job> {
  readonly store: KeyQueueStore<J>;
  readonly reads: ReadGate;
  readonly isVersioned: boolean;
  readonly isStopped: boolean;
  failed(error: unknown): void;
}

/**
 * One key's durable backlog. It remembers enough of what it has read and written that no step reads the whole backlog
 * again. An operator can change a parked key's backlog, so a key makes a new `Backlog` after it was parked.
 */
export class Backlog<J extends Job> {
  /** The removal of the last finished version. It never rejects. */
  removing: Promise<void> | undefined = undefined;
  /** How many jobs were removed. */
  private removed = 0;
  /** Every entry up to this one has been removed. It stays 0 while the backlog is treated as short. */
  private removedUpTo = 0;
  /** The stored versions that were written or scanned. */
  private index = new VersionIndex();
  /** The last entry that was scanned for the index. */
  private scannedUpTo = 0;
  /** The entry at which the scan ends. */
  private lastEntry: number | undefined = undefined;
  /** The job that follows the last removed one, if it was read during that removal. */
  private ahead: J | undefined = undefined;
  /** The bytes that are reserved for the job that was read last. */
  private reserved = 0;

  constructor(
    private readonly key: string,
    private readonly parts: BacklogParts<J>,
    /** True if the index has every stored version. */
    private isIndexed: boolean,
  ) {}

  /** About how much memory the index of versions takes. */
  get indexBytes(): number {
    return this.index.bytes;
  }

  /** Returns true if the version is known to be stored. */
  has(version: number): boolean {
    return this.ahead?.order === version || this.index.has(version) === true;
  }

  /** Returns false if it gave up. */
  async append(job: J, givesUp: GivesUp): Promise<boolean> {
    job.entry = await this.parts.store.append(this.key, job, givesUp);
    if (job.entry === undefined) return false;
    // A recreated stream starts its sequences again.
    this.removedUpTo = Math.min(this.removedUpTo, job.entry - 1);
    if (this.parts.isVersioned) this.index.add(job.order);
    return true;
  }

  /** Returns the oldest job. */
  async first(): Promise<J | undefined> {
    return this.ahead ?? this.read(() => this.parts.store.after(this.key, this.removedUpTo));
  }

  async find(version: number): Promise<J | undefined> {
    if (this.ahead?.order === version) return this.ahead;
    if (this.lacks(version)) return undefined;
    const job = await this.read(() => this.parts.store.find(this.key, version));
    // The index is wrong if someone removed the entry from the stream.
    if (!job && this.index.has(version)) this.forgetIndex();
    return job;
  }

  /** Returns true if it has a job of that version or a later one. Otherwise it is left empty. */
  async hasFrom(version: number): Promise<boolean> {
    const isKnown = (): boolean => Number.isFinite(this.index.lowestFrom(version));
    while (!isKnown() && !this.isIndexed && this.scannedUpTo > 0) await this.scanNext(version);
    if (isKnown()) return true;
    // The key is about to be unblocked, which would strand an entry that the index lacks. So the scan starts again.
    this.forgetIndex();
    while (!isKnown() && !this.isIndexed) await this.scanNext(version);
    return isKnown();
  }

  /**
   * Returns the lowest stored version from that one on, or `Infinity`. It scans the backlog and looks up the following
   * versions in turns, so a narrow gap costs little in a long backlog, and a wide gap costs little in a short one.
   */
  async lowestFrom(version: number): Promise<number> {
    if (this.index.lowestFrom(version) === undefined) this.forgetIndex();
    for (let step = -SHORT_BACKLOG; !this.isIndexed; step++) {
      if (step >= 0 && (await this.find(version + step))) return version + step;
      await this.scanNext(version);
    }
    return this.index.lowestFrom(version)!;
  }

  /**
   * Removes a finished job, and reads the next one meanwhile. A versioned job is done once `advancing` has stored the
   * key's position, so its removal goes on while the next job runs. That leaves one round trip between two jobs.
   */
  async remove(job: J, advancing?: Promise<void>): Promise<void> {
    const { store } = this.parts;
    const isLong = ++this.removed >= SHORT_BACKLOG;
    const mayHaveNext = advancing && this.isIndexed ? !this.lacks(job.order + 1) : isLong;
    this.release();
    await allEnded([advancing ?? store.remove(job), mayHaveNext ? this.readAhead(job) : undefined, this.removing]);
    if (isLong) this.removedUpTo = job.entry!;
    if (advancing) this.removing = store.remove(job).catch((error: unknown) => this.parts.failed(error));
    this.index.dropUpTo(job.order);
  }

  /** Gives back the room of the job that was read last. The caller must not keep that job. */
  release(): void {
    const { reserved } = this;
    this.reserved = 0;
    this.ahead = undefined;
    if (reserved > 0) this.parts.reads.release(reserved);
  }

  private async readAhead(job: J): Promise<void> {
    const { store, reads, isVersioned, isStopped } = this.parts;
    if (!isStopped) this.reserved = reads.tryReserve();
    if (this.reserved === 0) return;
    this.ahead = this.loaded(
      await (isVersioned ? store.find(this.key, job.order + 1) : store.after(this.key, job.entry!)),
    );
  }

  private lacks(version: number): boolean {
    return this.isIndexed && this.index.has(version) === false;
  }

  /** Adds the next entry to the index. An entry below that version is a repeat of one that has run, and is removed. */
  private async scanNext(version: number): Promise<void> {
    const { store } = this.parts;
    await this.removing;
    // A read past the key's last entry makes the server search through the entries of other keys.
    if (this.scannedUpTo > 0) this.lastEntry ??= await store.lastEntry(this.key);
    const isAtEnd = this.scannedUpTo >= (this.lastEntry ?? Infinity);
    const job = isAtEnd ? undefined : await this.read(() => store.after(this.key, this.scannedUpTo));
    this.isIndexed = !job;
    if (!job) return;
    this.scannedUpTo = job.entry!;
    if (job.order < version) await store.remove(job);
    else this.index.add(job.order);
  }

  private forgetIndex(): void {
    this.index = new VersionIndex();
    this.isIndexed = false;
    this.scannedUpTo = 0;
    this.lastEntry = undefined;
  }

  private async read(fetch: () => Promise<J | undefined>): Promise<J | undefined> {
    const { parts } = this;
    this.release();
    if (!parts.isStopped) this.reserved = parts.reads.tryReserve() || (await parts.reads.reserve(parts));
    if (this.reserved === 0) throw new ReadCancelled();
    return this.loaded(await fetch());
  }

  private loaded(job: J | undefined): J | undefined {
    if (job) this.reserved = this.parts.reads.resize(this.reserved, job.size);
    else this.release();
    return job;
  }
}
