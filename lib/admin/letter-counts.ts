import type { Assembly } from '../create-engine.js';

/** How many dead letters `listDeadLetters` would return. */
export interface LetterCounts {
  readonly total: number;
  readonly byConsumer: ReadonlyMap<string, number>;
  readonly problems: readonly string[];
}

export class LetterCounter {
  constructor(private readonly assembly: Assembly) {}

  async count(_consumers: readonly string[]): Promise<LetterCounts> {
    const { messages, problems } = await this.assembly.deadLetters.queue.store.status();
    return { total: messages, byConsumer: new Map(), problems };
  }
}
