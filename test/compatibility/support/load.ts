import { onCleanup } from '../../support/cleanup';
import type { Nats } from '../../support/nats-server';
import { range, sleep } from '../../support/wait';

/** Enough keys for every partition to have some. */
export const KEYS = range(24).map((index) => `k${index}`);

const PAUSE_MS = 100;
/** Publishing waits at this backlog. On a busy machine it would otherwise grow with each phase of a test. */
const MAX_BACKLOG = 10 * KEYS.length;

/** Publishes the jobs 0, 1, 2, ... to every key until it is stopped. One in ten fails at its first attempt. */
export class Load {
  /** How many jobs every key has got. */
  rounds = 0;
  private isStopped = false;
  private readonly finished: Promise<void>;

  constructor(
    private readonly nats: Nats,
    private readonly countHandled: () => number,
  ) {
    this.finished = this.run();
    // The failure is thrown by stop().
    this.finished.catch(() => {});
    onCleanup(() => this.stop());
  }

  stop() {
    this.isStopped = true;
    return this.finished;
  }

  private async run() {
    while (!this.isStopped) {
      if (this.rounds * KEYS.length - this.countHandled() < MAX_BACKLOG) await this.publishRound();
      await sleep(PAUSE_MS);
    }
  }

  private async publishRound() {
    await Promise.all(KEYS.map((key, index) => this.publish(key, (this.rounds + index) % 10 === 0 ? 1 : 0)));
    this.rounds++;
  }

  private publish(key: string, failures: number) {
    return this.nats.js.publish(`jobs.${key}.run`, JSON.stringify({ n: this.rounds, failures }), { timeout: 30_000 });
  }
}
