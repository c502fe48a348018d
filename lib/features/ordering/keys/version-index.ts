import { firstIndex } from '../../../util/first-index.js';

/** A backlog with more versions than this is read again after each such number of versions, if it has another gap. */
const MAX_VERSIONS = 250_000;

/** The lowest versions in one key's backlog. */
export class VersionIndex {
  /** In ascending order. Those before `start` have been dropped. */
  private versions: number[] = [];
  private start = 0;
  /** Nothing is known about this version and higher ones. */
  private unknownFrom = Infinity;

  constructor(private readonly capacity = MAX_VERSIONS) {}

  get bytes(): number {
    return this.versions.length * Float64Array.BYTES_PER_ELEMENT;
  }

  add(version: number): void {
    const { versions } = this;
    const at = this.placeOf(version);
    if (version >= this.unknownFrom || versions[at] === version) return;
    versions.splice(at, 0, version);
    if (versions.length - this.start > this.capacity) this.unknownFrom = versions.pop()!;
  }

  /** Returns `undefined` if that is not known. */
  has(version: number): boolean | undefined {
    return version < this.unknownFrom ? this.versions[this.placeOf(version)] === version : undefined;
  }

  /** Returns the lowest version from that one on: `Infinity` if there is none, and `undefined` if that is not known. */
  lowestFrom(version: number): number | undefined {
    return this.versions[this.placeOf(version)] ?? (this.unknownFrom === Infinity ? Infinity : undefined);
  }

  dropUpTo(version: number): void {
    this.start = this.placeOf(version + 1);
    if (this.start * 2 < this.versions.length) return;
    this.versions = this.versions.slice(this.start);
    this.start = 0;
  }

  private placeOf(version: number): number {
    return firstIndex(this.versions, (each) => each >= version, this.start);
  }
}
