import { HAND_BACK, type Outcome } from '../delivery/delivery.js';
import type { HeldMessage } from '../delivery/held-message.js';

/**
 * Runs one suspect at a time in the whole process. Otherwise a crash from one handler's poison message would be blamed
 * on another handler's suspect.
 */
export class CrashIsolation {
  private running: HeldMessage | undefined;
  /** The suspects that wait for their turn, oldest first. */
  private readonly waiting = new Map<HeldMessage, (mayRun: boolean) => void>();

  /** Returns true if this consumer's suspect would have to wait behind the suspect of another consumer. */
  isBusyFor(consumer: string): boolean {
    if (!this.running) return false;
    return [this.running, ...this.waiting.keys()].some((held) => held.consumer !== consumer);
  }

  async run(held: HeldMessage, work: () => Promise<Outcome>): Promise<Outcome> {
    if (!this.running) this.running = held;
    else if (!(await new Promise<boolean>((resolve) => this.waiting.set(held, resolve)))) return HAND_BACK;
    try {
      return await work();
    } finally {
      this.running = this.waiting.keys().next().value;
      if (this.running) this.release(this.running, true);
    }
  }

  /** Makes the suspect return a hand-back, if it still waits for its turn. */
  handBack(held: HeldMessage): void {
    this.release(held, false);
  }

  private release(held: HeldMessage, mayRun: boolean): void {
    this.waiting.get(held)?.(mayRun);
    this.waiting.delete(held);
  }
}
