import { Refused } from './refusal.js';

/** Limits how much work of one kind runs at once. It has no queue, so a request never waits for another. */
export class Capacity {
  private running = 0;

  constructor(
    private readonly max: number,
    private readonly kind: string,
  ) {}

  async run<T>(work: () => Promise<T>): Promise<T> {
    if (this.running >= this.max) {
      throw new Refused('busy', `${this.max} ${this.kind} are already running. Try again in a moment.`);
    }
    this.running++;
    try {
      return await work();
    } finally {
      this.running--;
    }
  }
}
