import type { Clock } from '../../../util/clock.js';
import type { CatchUp } from './catch-up.js';

/** During a wait longer than this, a key keeps no messages in the ack window. */
const LONG_WAIT = 60_000;

/** A key's wait for a retry, or for a missing version. It is only a timer, because a process can have thousands. */
export class KeyWait {
  readonly isLong: boolean;
  /** True once the wait has run its full course. */
  isOver = false;
  cancel: () => void;

  /** With `catchUp`, the wait also lasts until the worker has read the messages that were published during it. */
  constructor(
    clock: Pick<Clock, 'after'>,
    millis: number,
    private readonly catchUp: CatchUp | undefined,
    private readonly waiter: { waitEnded(): void },
  ) {
    this.isLong = millis > LONG_WAIT;
    this.cancel = millis > 0 ? clock.after(millis, () => this.timedOut()) : this.afterCatchUp();
  }

  get isForVersion(): boolean {
    return this.catchUp !== undefined;
  }

  private timedOut(): void {
    if (this.catchUp) this.cancel = this.afterCatchUp();
    else this.end();
  }

  private afterCatchUp(): () => void {
    return this.catchUp!.wait(() => this.end());
  }

  private end(): void {
    this.isOver = true;
    this.waiter.waitEnded();
  }
}
