import type { DeadLetterSelection } from './selection.js';

/** The result so far of one call of `redrive` or `discard`. */
export class Tally {
  count = 0;
  /** True once a dead letter has been dealt with, even if it added nothing to `count`. */
  hasCounted = false;
  /** The ids that the caller named and that were not found. */
  private readonly notFound = new Set<string>();
  private failure: { error: unknown } | undefined;

  constructor(
    private readonly ids: ReadonlySet<string>,
    private readonly onProgress: ((count: number) => void) | undefined,
    readonly noteDifference: NonNullable<DeadLetterSelection['onDifference']> = () => {},
    private readonly signal?: AbortSignal,
  ) {}

  /** In the caller's order. */
  get missing(): string[] {
    return [...this.ids].filter((id) => this.notFound.has(id));
  }

  noteMissing(id: string): void {
    if (this.ids.has(id)) this.notFound.add(id);
  }

  /** Counts finished work. It never throws, so that the work that is already in flight is still counted. */
  add(count: number): void {
    this.count += count;
    this.hasCounted = true;
    try {
      this.onProgress?.(this.count);
    } catch (error) {
      this.stop(error);
    }
  }

  /** Makes the call end with this error after its current batch, unless it already has one. */
  stop(error: unknown): void {
    this.failure ??= { error };
  }

  throwIfStopped(): void {
    if (this.failure) throw this.failure.error;
    this.signal?.throwIfAborted();
  }
}
