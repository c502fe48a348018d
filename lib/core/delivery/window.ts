/** A prefetched message should start within about this many milliseconds. */
const EXPECTED_WAIT = 100;

/**
 * How many messages one worker should hold or have asked for: its concurrency, plus what its handlers get through in
 * a tenth of a second. So a slow handler hoards nothing, and a fast one never waits for the network.
 */
export class Window {
  private prefetch = 0;
  private runs = 0;
  private runTime = 0;
  private hasNews = false;

  constructor(
    private readonly concurrency: number,
    private readonly maxPrefetch: number,
  ) {}

  handlerFinished(millis: number): void {
    this.runs++;
    this.runTime += millis;
    this.hasNews = true;
  }

  /** The speed that it saw no longer holds. */
  collapse(): void {
    this.prefetch = 0;
  }

  /** How many to ask for now. */
  demand(held: number, requested: number): number {
    if (this.hasNews) this.resize();
    const size = this.concurrency + this.prefetch;
    const covered = held + requested;
    // Few large pulls are cheaper than many small ones, but a free slot is filled at once.
    return covered < this.concurrency || covered <= size * 0.75 ? size - covered : 0;
  }

  private resize(): void {
    const affordable = Math.floor((this.concurrency * EXPECTED_WAIT * this.runs) / this.runTime);
    this.prefetch = Math.min(affordable, this.prefetch * 2 + this.concurrency, this.maxPrefetch);
    // Older runs count for less and less.
    this.runs /= 2;
    this.runTime /= 2;
    this.hasNews = false;
  }
}
