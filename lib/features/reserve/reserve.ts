import { ApiCode, type BrokerError, failedWith, isStorageFull } from '../../broker/broker.js';
import type { Context } from '../../core/context.js';
import type { StoragePressure } from '../../core/storage/pressure.js';
import { messageOf } from '../../util/error-text.js';
import { PIECES, type ReserveStore } from './store.js';

/** The time between checks of a complete reserve, whose pieces another process or the bucket's age limit can remove. */
const FILL_INTERVAL = 600_000;
const FIRST_FILL_RETRY = 2000;
/** After finding no piece, refused writes do not look for one for this long. */
const EMPTY_FOR = 1000;
/**
 * How long the room stays free for the next try of a write that failed. In a cluster, the servers take a moment to learn
 * of the room, and a leader steps down when it refuses a write.
 */
const ROOM_KEPT_FOR = 5000;

/** Which pieces a write may use: all of them, or only those that the workers' records can do without. */
type Pieces = 'all' | 'spare';

/**
 * Lends the storage reserve to writes that the server has refused. The pieces are written again as soon as the writes
 * are done, because otherwise publishers would take their room.
 */
export class Reserve {
  private borrowers = 0;
  private readonly borrowing: Partial<Record<Pieces, Promise<boolean> | undefined>> = {};
  private restoring: Promise<void> | undefined;
  private isGiveBackDue = false;
  private readonly emptyUntil = { all: -Infinity, spare: -Infinity };
  private roomKeptUntil = -Infinity;
  private nextFill = -Infinity;
  private fillRetry = FIRST_FILL_RETRY;

  constructor(
    private readonly context: Context,
    private readonly store: ReserveStore,
    private readonly pressure: StoragePressure,
  ) {}

  /**
   * Deletes pieces until the write is accepted.
   * @throws the refusal, if the reserve is used up.
   */
  async lend<T>(refusal: BrokerError, write: () => Promise<T>, pieces: Pieces): Promise<T> {
    this.borrowers++;
    try {
      for (let tries = 0; tries < PIECES && (await this.borrow(pieces)); tries++) {
        try {
          return await write();
        } catch (error) {
          if (!isStorageFull(error)) throw error;
        }
      }
      throw refusal;
    } catch (error) {
      if (!failedWith(error, ApiCode.wrongLastSequence)) this.roomKeptUntil = this.context.clock.now() + ROOM_KEPT_FOR;
      throw error;
    } finally {
      this.borrowers--;
      void this.giveBack();
    }
  }

  /** Frees room for a few seconds, for a message that the server itself writes. It never rejects. */
  async lendToServer(): Promise<void> {
    this.roomKeptUntil = this.context.clock.now() + ROOM_KEPT_FOR;
    await this.store.borrowForMessage().catch((error: unknown) => this.failed('used', error));
  }

  /** Writes the pieces that this process has borrowed, if there is room. It never rejects. */
  giveBack(): Promise<void> {
    this.isGiveBackDue = true;
    return (this.restoring ??= this.restore().finally(() => (this.restoring = undefined)));
  }

  /** Writes all missing pieces, if that is due. It never rejects, because workers can run without a reserve. */
  async fillIfDue(): Promise<void> {
    const { clock, notifier } = this.context;
    if (clock.now() < this.nextFill || !this.isIdle) return;
    this.nextFill = Infinity;
    let isComplete = false;
    try {
      const shortage = await this.store.fill();
      isComplete = !shortage;
      if (shortage && !shortage.hadRoom && isStorageFull(shortage.refusal)) this.pressure.refused(shortage.refusal);
      if (shortage && this.fillRetry === FIRST_FILL_RETRY) {
        notifier.log('warn', `There is no room for the whole storage reserve: ${shortage.refusal.message}.`);
      }
    } catch (error) {
      this.failed('written', error);
    }
    this.nextFill = clock.now() + (isComplete ? FILL_INTERVAL : this.fillRetry);
    this.fillRetry = isComplete ? FIRST_FILL_RETRY : Math.min(2 * this.fillRetry, FILL_INTERVAL);
  }

  private get isIdle(): boolean {
    return this.borrowers === 0 && this.context.clock.now() >= this.roomKeptUntil;
  }

  private async restore(): Promise<void> {
    while (this.isGiveBackDue) {
      this.isGiveBackDue = false;
      await this.store.giveBack(() => this.isIdle).catch((error: unknown) => this.failed('written', error));
    }
  }

  /** Writes that are refused together share one piece. */
  private async borrow(pieces: Pieces): Promise<boolean> {
    const { clock } = this.context;
    if (clock.now() < this.emptyUntil[pieces]) return false;
    this.borrowing[pieces] ??= (pieces === 'all' ? this.store.borrow() : this.store.borrowSpare())
      .catch((error: unknown) => {
        this.failed('used', error);
        return false;
      })
      .finally(() => (this.borrowing[pieces] = undefined));
    const hasPiece = await this.borrowing[pieces];
    if (!hasPiece) this.emptyUntil[pieces] = clock.now() + EMPTY_FOR;
    return hasPiece;
  }

  private failed(action: 'written' | 'used', cause: unknown): void {
    const { notifier } = this.context;
    if (isStorageFull(cause)) return this.pressure.refused(cause);
    const message = `The storage reserve could not be ${action}: ${messageOf(cause)}.`;
    // An election or a lost connection passes, and the reserve is tried again.
    if (failedWith(cause, 'unavailable', 'no-responders')) notifier.log('warn', message);
    else notifier.report(new Error(message, { cause }), { source: 'attempts' });
  }
}
