import type { Entry } from '../../broker/key-value.js';
import type { Context } from '../../core/context.js';
import type { AttemptStore } from '../../core/retries/attempt-store.js';
import type { ConsumerRecord } from '../../core/storage/control-store.js';
import { nudgeSubject } from '../../core/topology/names.js';
import { inBatches } from '../../util/batches.js';
import { mapBounded } from '../../util/map-bounded.js';
import { retryPaced, TRY_AGAIN } from '../../util/retry.js';
import type { Head } from '../dead-letters/letter-format.js';
import {
  backlogAddress,
  blockedKeyFilter,
  blockedKeyFilterOf,
  blockedKeyName,
  type BlockedKeyRecord,
  type KeyAddress,
  type OrderStore,
} from './keys/order-store.js';
import { BacklogCount, LONG_BACKLOG } from './parked/backlog-count.js';

const KEYS_AT_ONCE = 128;

/** An operator's changes to parked keys. Each change is safe to repeat, and safe while another operator makes one. */
export class ParkedKeys {
  constructor(
    private readonly context: Context,
    private readonly order: OrderStore,
    private readonly attempts: AttemptStore,
  ) {}

  /**
   * Lets the key's owner run its backlog, and returns the number of messages in it. One write makes the change. It does
   * nothing if the key has been freed since `known` was read, even if it is parked again.
   */
  free(known: BacklogCount, dryRun = false): Promise<number> {
    return retryPaced(this.context.clock, async () => {
      const parked = await this.read(known);
      if (!parked || parked.value!.failure?.failedAt !== known.failedAt) return 0;
      const isCurrent = parked.revision === known.revision && (await this.isCounted(known));
      const backlog = isCurrent ? known : await this.count(parked);
      return dryRun || (await this.tryToFree(backlog)) ? backlog.count : TRY_AGAIN;
    });
  }

  /** Lets the server count the entries that were not read. Returns false if the NATS user may not ask for that. */
  async countRest(backlog: BacklogCount): Promise<boolean> {
    const total = await this.order.backlogs.countAddresses(backlogAddress(backlog, '*'));
    if (total === undefined) return false;
    backlog.count += Math.max(0, total - backlog.seen);
    backlog.failed ??= await this.findFailed(backlog);
    return true;
  }

  /**
   * Frees the key if its backlog is empty, and otherwise returns its last entry. `parked` is its record, read before
   * this call.
   */
  async freeIfEmpty(parked: Entry<BlockedKeyRecord>): Promise<number | undefined> {
    const empty = new BacklogCount(parked);
    const last = await this.order.backlogs.lastEntry(backlogAddress(empty, '*'));
    if (last > 0) return last;
    if (!(await this.tryToFree(empty))) await this.free(empty);
    return undefined;
  }

  /**
   * Frees the parked keys whose backlog is empty, as after an interrupted discard. They have no message by which an
   * operator could select them.
   */
  async freeEmptyKeys({ consumer, kind }: ConsumerRecord, key: string | undefined): Promise<void> {
    if (kind !== 'ordered') return;
    const filter = key === undefined ? blockedKeyFilter(consumer) : blockedKeyFilterOf(consumer, key);
    for await (const batch of inBatches(this.order.blockedKeys.all(filter), { maxCount: KEYS_AT_ONCE })) {
      await mapBounded(batch, async (entry) => entry.value?.state === 'parked' && this.freeIfEmpty(entry));
    }
  }

  /**
   * Moves the key past each of these versions that it is at. Returns its record if it is still parked, and the version
   * that it was at. Call it before the messages are removed, so that a key never waits for a version that is gone.
   */
  skipVersions(
    key: KeyAddress,
    versions: readonly number[],
  ): Promise<{ parked?: Entry<BlockedKeyRecord> | undefined; from?: number | undefined }> {
    return retryPaced(this.context.clock, async () => {
      const parked = await this.read(key);
      const from = parked?.value?.next;
      const next = versions.reduce((at, version) => (at === version ? at + 1 : at), from);
      if (!parked || next === from) return { parked, from };
      const value = { ...parked.value!, next };
      const revision = await this.order.blockedKeys.replace(blockedKeyName(key), value, parked.revision);
      return revision === undefined ? TRY_AGAIN : { parked: { ...parked, value, revision }, from };
    });
  }

  /** Returns the key's record if it is parked. */
  async read(key: KeyAddress): Promise<Entry<BlockedKeyRecord> | undefined> {
    const entry = await this.order.blockedKeys.get(blockedKeyName(key));
    return entry?.value?.state === 'parked' ? entry : undefined;
  }

  async forgetAttempts(head: Head): Promise<void> {
    const record = await this.attempts.read(head);
    if (record) await this.attempts.remove(record.revision);
  }

  /** Returns false if the key's record has changed since its backlog was counted. */
  private async tryToFree(backlog: BacklogCount): Promise<boolean> {
    const { broker, settings } = this.context;
    if (backlog.failed) await this.forgetAttempts(backlog.failed);
    const revision = await this.order.blockedKeys.replace(blockedKeyName(backlog), backlog.freed(), backlog.revision);
    if (revision !== undefined) broker.signal(nudgeSubject(settings.service, backlog.consumer));
    return revision !== undefined;
  }

  private async count(parked: Entry<BlockedKeyRecord>): Promise<BacklogCount> {
    const { backlogs } = this.order;
    const backlog = new BacklogCount(parked);
    const addresses = backlogAddress(backlog, '*');
    // Without an end, the server would search the rest of the stream for one more entry.
    for await (const letter of backlogs.allWithCorrupt(addresses, 0, { upTo: await backlogs.lastEntry(addresses) })) {
      if (!letter.head) continue;
      backlog.add(letter.head);
      if (backlog.seen === LONG_BACKLOG && (await this.countRest(backlog))) break;
    }
    return backlog;
  }

  /** Returns false if the count lacks the message that failed, as when the key was parked after the count began. */
  private async isCounted(backlog: BacklogCount): Promise<boolean> {
    return backlog.seen > 0 && (backlog.failed !== undefined || !(await this.findFailed(backlog)));
  }

  private async findFailed(backlog: BacklogCount): Promise<Head | undefined> {
    const address = backlogAddress(backlog, backlog.failedOrder ?? 0);
    return (await this.order.backlogs.after(address, 0, this.context.broker.maxPayload))?.head;
  }
}
