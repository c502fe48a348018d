/** A prefetched message should start within about this many milliseconds. */
const EXPECTED_WAIT = 100;

/**
 * The number of messages that one worker should hold or have requested: its concurrency, plus as many as its handler
 * finishes in 100 ms. So a slow handler prefetches nothing, and a fast one never waits for the network.
 */
export class Window {
  private prefetch = 0;
  private runs = 0;
  private runTime = 0;
  private hasNewRuns = false;

  constructor(
    private readonly concurrency: number,
    private readonly maxPrefetch: number,
  ) {}

  handlerFinished(millis: number): void {
    this.runs++;
    this.runTime += millis;
    this.hasNewRuns = true;
  }

  /** Resets the prefetch, for when the measured speed has become wrong. */
  collapse(): void {
    this.prefetch = 0;
  }

  /** Returns the number of messages to request now. */
  demand(held: number, requested: number): number {
    if (this.hasNewRuns) this.resize();
    const size = this.concurrency + this.prefetch;
    const covered = held + requested;
    // Few large pulls are cheaper than many small ones, but a free slot is filled at once.
    return covered < this.concurrency || covered <= size * 0.75 ? size - covered : 0;
  }

  private resize(): void {
    const affordable = Math.floor((this.concurrency * EXPECTED_WAIT * this.runs) / this.runTime);
    this.prefetch = Math.min(affordable, this.prefetch * 2 + this.concurrency, this.maxPrefetch);
    // Halving reduces the weight of older runs.
    this.runs /= 2;
    this.runTime /= 2;
    this.hasNewRuns = false;
  }
}
