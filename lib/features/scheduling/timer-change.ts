// The server fires a timer in two steps: it copies the waiting message, and a little later stores the copy, which also
// removes whatever is on the timer's subject by then. A cancellation between the steps is acked although the timer fires,
// and a replacement is acked and then lost. That can only happen to a timer that is due. So a change waits for a timer
// that is due already, and checks what happened if the timer fell due before the ack.
import { randomUUID } from 'node:crypto';
import { ApiCode, BrokerError, failedWith, type PublishAck } from '../../broker/broker.js';
import type { MessageHeaders } from '../../broker/headers.js';
import type { Occupant, TimerSlot, Waiting } from './timer-slot.js';
import type { Timing } from './timing.js';

/** Where a firing cannot be looked up afterwards, a timer counts as due this much earlier, so that few changes race it. */
const SAFETY_MARGIN = 50;
/** After this many conflicts with other writers in a row, the caller's backoff applies. */
const MAX_CONFLICTS = 16;

/** A timer to set, or a cancellation. */
export interface TimerMessage {
  readonly subject: string;
  readonly id: string;
  readonly data: Uint8Array;
  readonly headers: MessageHeaders;
  readonly timing?: Timing | undefined;
}

/** What a cancellation did to the timer that was waiting. */
export type Displacement = 'none' | 'stopped' | 'fired' | 'unknown';

/** Where a change was stored. */
export type TimerResult = Omit<PublishAck, 'duplicate'>;

/**
 * Given for a change that another process may repeat, together with its neighbours. For the id of one of those, it says
 * whether that change comes before this one.
 */
export type IsEarlier = (id: string) => boolean | undefined;

/** One setting or cancellation of a timer. After a failure, `apply` goes on where it stopped. */
export class TimerChange {
  /** Set for a cancellation, once `apply` has succeeded. */
  displacement: Displacement = 'none';
  private readonly isCancel: boolean;
  private writeId: string;
  private readonly rewriteId = randomUUID();
  /** True once a write has had no answer, so that it may have been stored. */
  private isInDoubt = false;
  /** The timer that the write removed or may have removed, and a sequence from before it was due. */
  private displaced: { readonly timer: Waiting; readonly after: number } | undefined;
  private written: TimerResult | undefined;

  constructor(
    readonly message: TimerMessage,
    private readonly isEarlier?: IsEarlier,
  ) {
    this.isCancel = message.timing?.option === 'cancel';
    this.writeId = message.id;
  }

  async apply(slot: TimerSlot): Promise<TimerResult> {
    const { stream, sequence } = (this.written ??= await this.write(slot));
    if (!this.displaced) return { stream, sequence };
    const { timer, after } = this.displaced;
    const hasRaced = timer.dueAt < slot.latestServerTime;
    if (hasRaced) await slot.awaitFirings(timer.dueAt);
    if (this.isCancel) this.displacement = hasRaced ? await fateOf(slot, timer, after) : 'stopped';
    else if (hasRaced) await this.restoreIfLost(slot, timer, sequence);
    return { stream, sequence };
  }

  private async write(slot: TimerSlot): Promise<TimerResult> {
    for (let conflicts = 0; conflicts < MAX_CONFLICTS; conflicts++) {
      // Most timers are new, so the first try saves the read.
      const guessesEmpty = conflicts === 0 && !this.isCancel && !this.isInDoubt;
      const occupant = guessesEmpty ? undefined : await this.readUnlessDue(slot);
      if (occupant && (occupant.id === this.message.id || this.isEarlier?.(occupant.id) === false)) {
        return { stream: slot.stream, sequence: occupant.sequence };
      }
      const needsNoWrite = this.isCancel && !isWaiting(occupant) && !this.isInDoubt && !this.isEarlier;
      if (needsNoWrite) return { stream: slot.stream, sequence: 0 };
      const ack = await this.tryWrite(slot, occupant);
      if (!ack) continue;
      if (!ack.duplicate || !this.isEarlier) return ack;
      // The stream may have forgotten the id of an earlier change and not this one's, and stored that change again.
      const current = await slot.read();
      if (!current || !this.isEarlier(current.id)) return ack;
      this.writeId = randomUUID();
    }
    throw contended();
  }

  private async readUnlessDue(slot: TimerSlot): Promise<Occupant | undefined> {
    const occupant = await slot.read();
    const margin = slot.keepsFirings ? 0 : SAFETY_MARGIN;
    if (!isWaiting(occupant) || occupant.dueAt >= slot.latestServerTime + margin) return occupant;
    await slot.awaitFirings(occupant.dueAt);
    const left = await slot.read();
    if (!isWaiting(left) || left.id !== occupant.id) return left;
    // The server has failed to fire it. With a new sequence, a worker has set it again already.
    if (left.sequence === occupant.sequence) await slot.setAgain(left);
    await slot.awaitFirings(occupant.dueAt);
    return slot.read();
  }

  /** Returns `undefined` if the occupant has changed. */
  private async tryWrite(slot: TimerSlot, occupant: Occupant | undefined): Promise<PublishAck | undefined> {
    const { data, headers } = this.message;
    const displaced = isWaiting(occupant) ? { timer: occupant, after: slot.knownSequence } : undefined;
    try {
      const ack = await (this.isCancel
        ? slot.clear(occupant, this.writeId)
        : slot.put(data, headers, occupant, this.writeId));
      if (!ack.duplicate) this.displaced = displaced;
      return ack;
    } catch (error) {
      if (failedWith(error, ApiCode.wrongLastSequence, ApiCode.wrongLastSequenceInFlight)) return undefined;
      this.isInDoubt = true;
      // Of several writes with no answer, any one may have been stored. The timer that is due first is the one at risk.
      if (displaced && displaced.timer.dueAt < (this.displaced?.timer.dueAt ?? Infinity)) this.displaced = displaced;
      throw error;
    }
  }

  /** Sets the timer again if the firing of its predecessor has removed it. */
  private async restoreIfLost(slot: TimerSlot, predecessor: Waiting, sequence: number): Promise<void> {
    if (await slot.read()) return;
    const { id, data, headers, timing } = this.message;
    // Its own firing may be under way too.
    if (timing!.dueAt! < slot.latestServerTime) await slot.awaitFirings(timing!.dueAt!);
    const fired = await slot.firingsAfter(sequence);
    if (fired.includes(id) || (slot.wouldHoldFiring(predecessor) && !fired.includes(predecessor.id))) return;
    try {
      await slot.put(data, headers, undefined, this.rewriteId);
    } catch (error) {
      if (failedWith(error, ApiCode.wrongLastSequenceInFlight)) throw contended();
      // Otherwise a conflict means that a later setting has taken its place.
      if (!failedWith(error, ApiCode.wrongLastSequence)) throw error;
    }
  }
}

async function fateOf(slot: TimerSlot, timer: Waiting, after: number): Promise<Displacement> {
  if ((await slot.firingsAfter(Math.max(after, timer.sequence))).includes(timer.id)) return 'fired';
  return slot.wouldHoldFiring(timer) ? 'stopped' : 'unknown';
}

function isWaiting(occupant: Occupant | undefined): occupant is Waiting {
  return occupant?.dueAt !== undefined;
}

function contended(): BrokerError {
  return new BrokerError('unavailable', 'other changes of this timer kept coming first');
}
