import { CorruptRecord } from '../broker/corrupt-record.js';
import type { Entry } from '../broker/key-value.js';
import type { Notifier } from '../core/logging/notifier.js';
import type { Assembly } from '../create-engine.js';
import type { MessageStore } from '../features/dead-letters/message-store.js';
import type { ParkedKeys } from '../features/ordering/parked-keys.js';
import type { Failure } from '../features/dead-letters/store.js';
import {
  type CorruptLetter,
  type Head,
  type Letter,
  letterId,
  parkedLetterId,
} from '../features/dead-letters/letter-format.js';
import {
  backlogAddress,
  type BacklogHead,
  blockedKeyName,
  type BlockedKeyRecord,
  type OrderStore,
} from '../features/ordering/keys/order-store.js';
import { NANOS_PER_MILLI } from '../util/duration.js';
import { covers } from '../util/subject.js';
import { show } from '../util/text.js';
import type { DeadLetter } from '../features/dead-letters/dead-letter.js';
import { type DeadLetterQuery as Query, LETTER_ID } from './selection.js';

/** An ordinary dead letter, or a backlog entry of a parked key. */
export type Found =
  | { readonly id: string; readonly letter: Letter<Head & Failure>; readonly blockedKey?: undefined }
  | { readonly id: string; readonly letter: Letter<BacklogHead>; readonly blockedKey: Entry<BlockedKeyRecord> };

/** A dead letter whose head cannot be read. It can only be discarded. */
export interface FoundCorrupt {
  readonly id: string;
  readonly letter: CorruptLetter;
  readonly corrupt: CorruptRecord;
}

/** Reads and changes both kinds of dead letter as one list: first the ordinary ones, then those of parked keys. */
export class Letters {
  private readonly ordinary: MessageStore<Head & Failure>;
  private readonly order: OrderStore;
  private readonly parkedKeys: ParkedKeys;
  private readonly notifier: Notifier;

  constructor({ context, deadLetters, ordering }: Assembly) {
    this.ordinary = deadLetters.queue.store.box;
    this.order = ordering.store;
    this.parkedKeys = ordering.parkedKeys;
    this.notifier = context.notifier;
  }

  /** Yields the dead letters that match. The one named by `after` may be gone. `key` selects only that parked key's. */
  async *find(query: Query): AsyncGenerator<Found | FoundCorrupt> {
    for await (const found of this.all(query)) if (await this.matches(found, query)) yield found;
  }

  private async matches(found: Found | FoundCorrupt, { subject, reason, since, until }: Query): Promise<boolean> {
    const isInTime = (time: number): boolean => time >= +(since ?? 0) && time < +(until ?? Infinity);
    if ('corrupt' in found) {
      // A corrupt dead letter has no known subject or reason, so those filters never select it for a discard.
      if (!subject && !reason) return isInTime(Number(found.letter.message.storedAt) / NANOS_PER_MILLI);
      this.report(found.corrupt);
      return false;
    }
    const failure = failureOf(found);
    if ((reason && reason !== failure.reason) || !isInTime(Date.parse(failure.failedAt))) return false;
    if (!subject) return true;
    const letter = await this.openOrReport(found);
    return letter !== undefined && covers(subject, letter.subject);
  }

  private async *all({ consumer = '*', key, after }: Query): AsyncGenerator<Found | FoundCorrupt> {
    const { ordinary, order } = this;
    const [, isParked, entry = 0] = LETTER_ID.exec(after ?? '') ?? [];
    if (!isParked && key === undefined) {
      for await (const letter of ordinary.allWithCorrupt(`${consumer}.*`, Number(entry))) {
        const id = letterId(letter);
        yield letter.head ? { id, letter } : { id, letter, corrupt: ordinary.corruption(letter) };
      }
    }
    const filter = key === undefined ? `${consumer}.*.*` : backlogAddress({ consumer, key }, '*');
    // The last record is cached, because the messages of one key are mostly stored next to each other.
    let last: { key: string; blockedKey: Entry<BlockedKeyRecord> | undefined } | undefined;
    for await (const letter of order.backlogs.allWithCorrupt(filter, isParked ? Number(entry) : 0)) {
      const id = parkedLetterId(letter);
      if (!letter.head) {
        yield { id, letter, corrupt: order.backlogs.corruption(letter) };
        continue;
      }
      const key = blockedKeyName(letter.head);
      if (last?.key !== key) last = { key, blockedKey: await order.blockedKeys.get(key) };
      if (last.blockedKey?.value?.state === 'parked') yield { id, letter, blockedKey: last.blockedKey };
    }
  }

  /** Like `find`, but leaves out dead letters that are stored while the caller iterates. */
  async *findExisting(query: Query): AsyncGenerator<Found | FoundCorrupt> {
    const { ordinary, order } = this;
    const lastOrdinary = await ordinary.lastEntry();
    const lastParked = await order.backlogs.lastEntry();
    for await (const found of this.find(query)) {
      if (found.letter.entry <= (isInBacklog(found) ? lastParked : lastOrdinary)) yield found;
      else if (isInBacklog(found)) return;
    }
  }

  async byId(id: string, consumer?: string): Promise<Found | FoundCorrupt | undefined> {
    const [, kind, entry] = LETTER_ID.exec(id)!;
    const after = `${kind}${Math.max(0, Number(entry) - 1)}-00000000`;
    for await (const found of this.all({ consumer, after })) return found.id === id ? found : undefined;
    return undefined;
  }

  /** Like `open`, but reports a corrupt dead letter and returns `undefined` for it. */
  async openOrReport(found: Found | FoundCorrupt): Promise<DeadLetter | undefined> {
    const letter = await this.open(found);
    if (!(letter instanceof CorruptRecord)) return letter;
    this.report(letter);
    return undefined;
  }

  report(corrupt: CorruptRecord): void {
    this.notifier.report(corrupt, { source: 'dead-letter' });
  }

  /** Loads the whole dead letter. Returns `undefined` if a large one was removed after its head was read. */
  async open(found: Found | FoundCorrupt): Promise<DeadLetter | CorruptRecord | undefined> {
    if ('corrupt' in found) return found.corrupt;
    const { ordinary, order } = this;
    const { consumer, stream, sequence } = found.letter.head;
    const original = await (found.blockedKey ? order.backlogs.open(found.letter) : ordinary.open(found.letter));
    if (original instanceof CorruptRecord) return (await this.byId(found.id)) && original;
    const { reason, error, attempts, failedAt } = failureOf(found);
    const key = found.blockedKey && { key: found.letter.head.key };
    return {
      id: found.id,
      consumer,
      ...original,
      reason,
      error,
      attempts,
      stream,
      sequence,
      failedAt: new Date(failedAt),
      ...key,
    };
  }

  discard(found: Found | FoundCorrupt): Promise<void> {
    const { ordinary, parkedKeys } = this;
    if ('corrupt' in found)
      return isInBacklog(found) ? parkedKeys.discardCorrupt(found.letter) : ordinary.remove(found.letter);
    return found.blockedKey ? parkedKeys.discard(found.letter) : ordinary.remove(found.letter);
  }
}

function isInBacklog({ id }: Found | FoundCorrupt): boolean {
  return id.startsWith('p');
}

function failureOf(found: Found): Failure {
  if (!found.blockedKey) return found.letter.head;
  const { head } = found.letter;
  const { failure, key } = found.blockedKey.value!;
  if (failure?.order === head.order) return failure;
  const message = `The key ${show(key)} is parked: ${failure?.error.message}`;
  return {
    reason: 'parked',
    error: { name: 'Error', message, stack: '' },
    attempts: 0,
    failedAt: head.addedAt,
  };
}
