import { CorruptRecord } from '../broker/corrupt-record.js';
import type { Entry } from '../broker/key-value.js';
import type { Services } from '../core/runtime/services.js';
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
  type KeyAddress,
  markKey,
  type BlockedKeyRecord,
  orderAt,
} from '../features/ordering/keys/order-store.js';
import { nudgeSubject } from '../core/topology/names.js';
import { pauseAfter, sleep } from '../util/clock.js';
import { NANOS_PER_MILLI } from '../util/duration.js';
import { covers } from '../util/subject.js';
import { show } from '../util/text.js';
import type { DeadLetter } from '../features/dead-letters/dead-letter.js';
import { type DeadLetterQuery as Query, LETTER_ID } from './selection.js';

/** An ordinary dead letter, or a backlog entry of a parked key. */
export type Found =
  | { readonly id: string; readonly letter: Letter<Head & Failure>; readonly mark?: undefined }
  | { readonly id: string; readonly letter: Letter<BacklogHead>; readonly mark: Entry<BlockedKeyRecord> };

/** A message among the letters whose head cannot be read. It can only be discarded. */
export interface FoundCorrupt {
  readonly id: string;
  readonly letter: CorruptLetter;
  readonly corrupt: CorruptRecord;
}

/** Reads and changes both kinds of dead letter as one list: first the ordinary ones, then those of parked keys. */
export class Letters {
  constructor(private readonly services: Services) {}

  /** `after` need not exist any more. With `key`, only that parked key's letters. */
  async *find(query: Query): AsyncGenerator<Found | FoundCorrupt> {
    for await (const found of this.all(query)) if (await this.matches(found, query)) yield found;
  }

  private async matches(found: Found | FoundCorrupt, { subject, reason, since, until }: Query): Promise<boolean> {
    const isInTime = (time: number): boolean => time >= +(since ?? 0) && time < +(until ?? Infinity);
    if ('corrupt' in found) {
      // Its subject and reason are unknown, so those filters never select it to be discarded.
      if (!subject && !reason) return isInTime(Number(found.letter.message.storedAt) / NANOS_PER_MILLI);
      this.report(found.corrupt);
      return false;
    }
    const failure = failureOf(found);
    if ((reason && reason !== failure.reason) || !isInTime(Date.parse(failure.failedAt))) return false;
    if (!subject) return true;
    const letter = await this.openIfStill(found);
    return letter !== undefined && covers(subject, letter.subject);
  }

  private async *all({ consumer = '*', key, after }: Query): AsyncGenerator<Found | FoundCorrupt> {
    const { deadLetters, order } = this.services;
    const [, isParked, entry = 0] = LETTER_ID.exec(after ?? '') ?? [];
    if (!isParked && key === undefined) {
      for await (const letter of deadLetters.box.allWithCorrupt(`${consumer}.*`, Number(entry))) {
        const id = letterId(letter);
        yield letter.head ? { id, letter } : { id, letter, corrupt: deadLetters.box.corruption(letter) };
      }
    }
    const filter = key === undefined ? `${consumer}.*.*` : backlogAddress({ consumer, key }, '*');
    // A key's letters mostly lie together, so the last mark is worth keeping.
    let last: { key: string; mark: Entry<BlockedKeyRecord> | undefined } | undefined;
    for await (const letter of order.backlogs.allWithCorrupt(filter, isParked ? Number(entry) : 0)) {
      const id = parkedLetterId(letter);
      if (!letter.head) {
        yield { id, letter, corrupt: order.backlogs.corruption(letter) };
        continue;
      }
      const key = markKey(letter.head);
      if (last?.key !== key) last = { key, mark: await order.marks.get(key) };
      if (last.mark?.value?.state === 'parked') yield { id, letter, mark: last.mark };
    }
  }

  /** Like `find`, without the letters that come while the caller works through them. */
  async *findPresent(query: Query): AsyncGenerator<Found | FoundCorrupt> {
    const { deadLetters, order } = this.services;
    const [lastOrdinary, lastParked] = [await deadLetters.box.lastEntry(), await order.backlogs.lastEntry()];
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

  /** Like `open`, but a corrupt letter is reported and left out. */
  async openIfStill(found: Found | FoundCorrupt): Promise<DeadLetter | undefined> {
    const letter = await this.open(found);
    if (!(letter instanceof CorruptRecord)) return letter;
    this.report(letter);
    return undefined;
  }

  report(corrupt: CorruptRecord): void {
    this.services.notifier.report(corrupt, { source: 'dead-letter' });
  }

  /** Returns nothing if someone has removed a large letter since its head was read. */
  async open(found: Found | FoundCorrupt): Promise<DeadLetter | CorruptRecord | undefined> {
    if ('corrupt' in found) return found.corrupt;
    const { deadLetters, order } = this.services;
    const { consumer, stream, sequence } = found.letter.head;
    const original = await (found.mark ? order.backlogs.open(found.letter) : deadLetters.box.open(found.letter));
    if (original instanceof CorruptRecord) return (await this.byId(found.id)) && original;
    const { reason, error, attempts, failedAt } = failureOf(found);
    const key = found.mark && { key: found.letter.head.key };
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

  async discard(found: Found | FoundCorrupt): Promise<void> {
    const { deadLetters, order } = this.services;
    if ('corrupt' in found) {
      return isInBacklog(found) ? this.discardCorruptEntry(found.letter) : deadLetters.box.remove(found.letter);
    }
    if (!found.mark) return deadLetters.box.remove(found.letter);
    const { head } = found.letter;
    if (!(await this.passVersion(head, head.order))) return;
    await order.backlogs.remove(found.letter);
    await this.forgetAttempts(head);
    await this.freeIfEmpty(head);
  }

  private async discardCorruptEntry(letter: CorruptLetter): Promise<void> {
    const { order } = this.services;
    const mark = await order.markAt(letter.address);
    // An intact entry at the same address is the same version, and still has to run.
    if (mark && !(await order.backlogs.after(letter.address, 0))) await this.passVersion(mark, orderAt(letter.address));
    await order.backlogs.remove(letter);
    if (mark) await this.freeIfEmpty(mark);
  }

  /** Goes before a removal, so that a key never waits for a version that is gone. Returns true if it is still parked. */
  private passVersion(key: KeyAddress, version: number): Promise<boolean> {
    return this.change(key, (mark) => (mark.next === version ? { ...mark, next: version + 1 } : mark));
  }

  /** An operator who was cut off after discarding a key's last letter leaves it parked, with nothing to select it by. */
  async freeEmptyKeys(consumer: string, key: string | undefined): Promise<void> {
    for await (const mark of this.services.order.allMarks(consumer)) {
      if (mark.state === 'parked' && mark.key === (key ?? mark.key)) await this.freeIfEmpty(mark);
    }
  }

  private async freeIfEmpty(key: KeyAddress): Promise<void> {
    if (!(await this.services.order.backlogs.next(backlogAddress(key, '*'), 0))) await this.free(key);
  }

  /** Lets the key's owner run its backlog, and gives how many letters that holds. It is one write, so it is safe to repeat. */
  async free(key: KeyAddress, dryRun = false): Promise<number> {
    const { order, broker, settings } = this.services;
    const { value: mark } = (await order.marks.get(markKey(key))) ?? {};
    if (mark?.state !== 'parked') return 0;
    let count = 0;
    for await (const { head } of order.backlogs.all(backlogAddress(key, '*'))) {
      if (!dryRun && head.order === mark.failure?.order) await this.forgetAttempts(head);
      if (head.order >= (mark.next ?? 0)) count++;
    }
    if (dryRun) return count;
    const acceptsGap = mark.failure?.reason === 'gap' && count > 0;
    const freed = await this.change(key, (parked) => ({ ...parked, state: 'waiting', failure: undefined, acceptsGap }));
    broker.signal(nudgeSubject(settings.service, key.consumer));
    return freed ? count : 0;
  }

  private async forgetAttempts(head: Head): Promise<void> {
    const record = await this.services.attempts.read(head);
    if (record) await this.services.attempts.remove(record.revision);
  }

  /** Says whether the key was still parked. */
  private async change(key: KeyAddress, change: (mark: BlockedKeyRecord) => BlockedKeyRecord): Promise<boolean> {
    const { marks } = this.services.order;
    for (let conflicts = 1; ; conflicts++) {
      const entry = await marks.get(markKey(key));
      if (entry?.value?.state !== 'parked') return false;
      if ((await marks.replace(markKey(key), change(entry.value), entry.revision)) !== undefined) return true;
      await sleep(this.services.clock, pauseAfter(conflicts));
    }
  }
}

function isInBacklog({ id }: Found | FoundCorrupt): boolean {
  return id.startsWith('p');
}

function failureOf(found: Found): Failure {
  if (!found.mark) return found.letter.head;
  const [{ head }, { failure, key }] = [found.letter, found.mark.value!];
  if (failure?.order === head.order) return failure;
  const message = `The key ${show(key)} is parked: ${failure?.error.message}`;
  return {
    reason: 'parked',
    error: { name: 'Error', message, stack: '' },
    attempts: 0,
    failedAt: head.addedAt,
  };
}
