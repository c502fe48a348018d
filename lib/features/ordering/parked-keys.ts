import type { Context } from '../../core/context.js';
import type { AttemptStore } from '../../core/retries/attempt-store.js';
import type { ConsumerRecord } from '../../core/storage/control-store.js';
import { nudgeSubject } from '../../core/topology/names.js';
import { retryPaced, TRY_AGAIN } from '../../util/retry.js';
import type { CorruptLetter, Head, Letter } from '../dead-letters/letter-format.js';
import {
  backlogAddress,
  type BacklogHead,
  type BlockedKeyRecord,
  type KeyAddress,
  blockedKeyName,
  orderAt,
  type OrderStore,
} from './keys/order-store.js';

/** An operator's changes to parked keys. Each change is safe to repeat, and safe while another operator makes one. */
export class ParkedKeys {
  constructor(
    private readonly context: Context,
    private readonly order: OrderStore,
    private readonly attempts: AttemptStore,
  ) {}

  /** Lets the key's owner run its backlog, and returns the number of messages in it. One write makes the change. */
  async free(key: KeyAddress, dryRun = false): Promise<number> {
    const { order } = this;
    const { broker, settings } = this.context;
    const { value: blocked } = (await order.blockedKeys.get(blockedKeyName(key))) ?? {};
    if (blocked?.state !== 'parked') return 0;
    let count = 0;
    for await (const { head } of order.backlogs.all(backlogAddress(key, '*'))) {
      if (!dryRun && head.order === blocked.failure?.order) await this.forgetAttempts(head);
      if (head.order >= (blocked.next ?? 0)) count++;
    }
    if (dryRun) return count;
    const acceptsGap = blocked.failure?.reason === 'gap' && count > 0;
    const freed = await this.change(key, (parked) => ({ ...parked, state: 'waiting', failure: undefined, acceptsGap }));
    broker.signal(nudgeSubject(settings.service, key.consumer));
    return freed ? count : 0;
  }

  /**
   * Frees the parked keys whose backlog is empty, as after an interrupted discard. They have no message by which an
   * operator could select them.
   */
  async freeEmptyKeys({ consumer, kind }: ConsumerRecord, key: string | undefined): Promise<void> {
    if (kind !== 'ordered') return;
    for await (const blocked of this.order.allBlockedKeys(consumer)) {
      if (blocked.state === 'parked' && blocked.key === (key ?? blocked.key)) await this.freeIfEmpty(blocked);
    }
  }

  /** Removes one message from a parked key's backlog, and frees the key if it was the last. */
  async discard(entry: Letter<BacklogHead>): Promise<void> {
    const { head } = entry;
    if (!(await this.skipVersion(head, head.order))) return;
    await this.order.backlogs.remove(entry);
    await this.forgetAttempts(head);
    await this.freeIfEmpty(head);
  }

  async discardCorrupt(entry: CorruptLetter): Promise<void> {
    const { order } = this;
    const blocked = await order.blockedKeyAt(entry.address);
    // An intact entry at the same address is the same version, and still has to run.
    if (blocked && !(await order.backlogs.after(entry.address, 0))) {
      await this.skipVersion(blocked, orderAt(entry.address));
    }
    await order.backlogs.remove(entry);
    if (blocked) await this.freeIfEmpty(blocked);
  }

  /**
   * Moves the key past this version, and returns true if the key is still parked. Call it before the message is
   * removed, so that a key never waits for a version that is gone.
   */
  private skipVersion(key: KeyAddress, version: number): Promise<boolean> {
    return this.change(key, (parked) => (parked.next === version ? { ...parked, next: version + 1 } : parked));
  }

  private async freeIfEmpty(key: KeyAddress): Promise<void> {
    if (!(await this.order.backlogs.next(backlogAddress(key, '*'), 0))) await this.free(key);
  }

  private async forgetAttempts(head: Head): Promise<void> {
    const record = await this.attempts.read(head);
    if (record) await this.attempts.remove(record.revision);
  }

  /** Returns false, and changes nothing, if the key is not parked any more. */
  private change(key: KeyAddress, change: (parked: BlockedKeyRecord) => BlockedKeyRecord): Promise<boolean> {
    const { blockedKeys } = this.order;
    return retryPaced(this.context.clock, async () => {
      const entry = await blockedKeys.get(blockedKeyName(key));
      if (entry?.value?.state !== 'parked') return false;
      return (
        (await blockedKeys.replace(blockedKeyName(key), change(entry.value), entry.revision)) !== undefined || TRY_AGAIN
      );
    });
  }
}
