import type { Clock } from '../../util/clock.js';
import type { ServerClock } from '../storage/server-clock.js';
import { type AttemptStore, hurried, type Position } from './attempt-store.js';
import type { RetryTarget, Waits } from './retry-requests.js';

interface Timer {
  readonly storedAt: string;
  readonly callback: () => void;
  cancel: () => void;
  /** Set while the attempt record is being changed. An attempt that began then would not know its latest revision. */
  writing?: Promise<unknown>;
  isOver?: boolean;
}

/**
 * The timers of one handler's retries that wait inside this worker. An operator's request only makes a timer fire
 * early, so the key's order and the handler's limits hold as for any retry.
 */
export class RetryTimers implements Waits {
  /** By the sequence in the user's stream. After that stream was recreated, only the later of two timers is found. */
  private readonly timers = new Map<number, Timer>();

  constructor(
    private readonly clock: Clock,
    private readonly attempts: Pick<AttemptStore, 'read' | 'replace'>,
    private readonly serverClock: Pick<ServerClock, 'now'>,
  ) {}

  /** Returns the clock for one wait of the message. It does not keep the message in memory. */
  clockOf({ sequence, storedAt }: Pick<Position, 'sequence' | 'storedAt'>): Pick<Clock, 'after'> {
    return {
      after: (millis, callback) => {
        const timer: Timer = { storedAt, callback, cancel: this.clock.after(millis, () => this.fire(sequence, timer)) };
        this.timers.set(sequence, timer);
        return () => this.remove(sequence, timer);
      },
    };
  }

  has({ sequence, attempts }: RetryTarget): boolean {
    return attempts !== undefined && this.timers.get(sequence)?.storedAt === attempts.storedAt;
  }

  /** Changes the attempt record first, so that the wait is over for the partition's next owner too. */
  async end(target: RetryTarget): Promise<boolean> {
    const timer = this.timers.get(target.sequence);
    if (!timer || timer.writing || !this.has(target)) return false;
    const writing = this.write(target);
    timer.writing = Promise.allSettled([writing]).then(() => delete timer.writing);
    if (!(await writing)) return false;
    this.fire(target.sequence, timer);
    return true;
  }

  private async write({ consumer, sequence, attempts }: RetryTarget): Promise<boolean> {
    const { revision, ...place } = attempts!;
    const position = { ...place, consumer, sequence };
    const stored = await this.attempts.read(position);
    if (stored?.revision !== revision) return false;
    const record = hurried(stored.record, await this.serverClock.now());
    return (await this.attempts.replace(position, record, revision)) !== undefined;
  }

  private fire(sequence: number, timer: Timer): void {
    if (timer.writing) return void timer.writing.then(() => this.fire(sequence, timer));
    if (timer.isOver) return;
    this.remove(sequence, timer);
    timer.callback();
  }

  private remove(sequence: number, timer: Timer): void {
    timer.isOver = true;
    timer.cancel();
    if (this.timers.get(sequence) === timer) this.timers.delete(sequence);
  }
}
