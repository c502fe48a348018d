import type { Entry } from '../broker/key-value.js';
import type { Services } from '../runtime/services.js';
import type { Failure } from '../storage/dead-letter-store.js';
import type { Head, Letter } from '../storage/letter-box.js';
import { letterId, parkedLetterId } from '../storage/letter-id.js';
import { backlogAddress, type BacklogHead, type KeyAddress, markKey, type MarkRecord } from '../storage/order-store.js';
import { nudgeSubject } from '../topology/names.js';
import { messageOf } from '../util/error-text.js';
import { covers } from '../util/subject.js';
import { show } from '../util/text.js';
import type { DeadLetter } from './dead-letter.js';
import { type DeadLetterQuery as Query, LETTER_ID } from './selection.js';

/** An ordinary dead letter, or a backlog entry of a parked key. */
export type Found =
  | { readonly id: string; readonly letter: Letter<Head & Failure>; readonly mark?: undefined }
  | { readonly id: string; readonly letter: Letter<BacklogHead>; readonly mark: Entry<MarkRecord> };

/** Reads and changes both kinds of dead letter as one list: first the ordinary ones, then those of parked keys. */
export class Letters {
  constructor(private readonly services: Services) {}

  /** `after` need not exist any more. With `key`, only that parked key's letters. */
  async *find(query: Query): AsyncGenerator<Found> {
    const { subject, reason, since, until } = query;
    for await (const found of this.all(query)) {
      const failure = failureOf(found);
      const failedAt = Date.parse(failure.failedAt);
      if ((reason && reason !== failure.reason) || failedAt < +(since ?? 0) || failedAt >= +(until ?? Infinity))
        continue;
      if (!subject || covers(subject, (await this.openIfStill(found))?.subject ?? '')) yield found;
    }
  }

  private async *all({ consumer = '*', key, after }: Query): AsyncGenerator<Found> {
    const { deadLetters, order } = this.services;
    const [, isParked, entry = 0] = LETTER_ID.exec(after ?? '') ?? [];
    if (!isParked && key === undefined) {
      for await (const letter of deadLetters.box.all(`${consumer}.*`, Number(entry)))
        yield { id: letterId(letter), letter };
    }
    const filter = key === undefined ? `${consumer}.*.*` : backlogAddress({ consumer, key }, '*');
    // A key's letters mostly lie together, so the last mark is worth keeping.
    let last: { key: string; mark: Entry<MarkRecord> | undefined } | undefined;
    for await (const letter of order.backlogs.all(filter, isParked ? Number(entry) : 0)) {
      const key = markKey(letter.head);
      if (last?.key !== key) last = { key, mark: await order.marks.get(key) };
      if (last.mark?.value?.state === 'parked') yield { id: parkedLetterId(letter), letter, mark: last.mark };
    }
  }

  /** Like `find`, without the letters that come while the caller works through them. */
  async *findPresent(query: Query): AsyncGenerator<Found> {
    const { deadLetters, order } = this.services;
    const [lastOrdinary, lastParked] = [await deadLetters.box.lastEntry(), await order.backlogs.lastEntry()];
    for await (const found of this.find(query)) {
      if (found.letter.entry <= (found.mark ? lastParked : lastOrdinary)) yield found;
      else if (found.mark) return;
    }
  }

  async byId(id: string, consumer?: string): Promise<Found | undefined> {
    const [, kind, entry] = LETTER_ID.exec(id)!;
    const after = `${kind}${Math.max(0, Number(entry) - 1)}-00000000`;
    const { value } = (await this.all({ consumer, after }).next()) as IteratorResult<Found, undefined>;
    return value?.id === id ? value : undefined;
  }

  /** Gives nothing if someone has removed a large letter since its head was read. */
  async openIfStill(found: Found): Promise<DeadLetter | undefined> {
    try {
      return await this.open(found);
    } catch (error) {
      if (await this.byId(found.id)) throw new Error(`Dead letter ${found.id}: ${messageOf(error)}`, { cause: error });
      return undefined;
    }
  }

  private async open(found: Found): Promise<DeadLetter> {
    const { deadLetters, order } = this.services;
    const { consumer, stream, sequence } = found.letter.head;
    const original = await (found.mark ? order.backlogs.open(found.letter) : deadLetters.box.open(found.letter));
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

  async discard(found: Found): Promise<void> {
    const { deadLetters, order } = this.services;
    if (!found.mark) return deadLetters.box.remove(found.letter);
    const { head } = found.letter;
    // Noted first, so that a key is never left waiting for a version that is gone.
    const isParked = await this.change(head, (mark) =>
      mark.next === head.order ? { ...mark, next: mark.next + 1 } : mark,
    );
    if (!isParked) return;
    await order.backlogs.remove(found.letter);
    await this.forgetAttempts(head);
    await this.freeIfEmpty(head);
  }

  /** An operator who was cut off after discarding a key's last letter leaves it parked, with nothing to select it by. */
  async freeEmptyKeys(consumer: string, key: string | undefined): Promise<void> {
    for await (const mark of this.services.order.allMarks(consumer)) {
      if (mark.state === 'parked' && mark.key === (key ?? mark.key)) await this.freeIfEmpty(mark);
    }
  }

  private async freeIfEmpty(key: KeyAddress): Promise<void> {
    if (!(await this.services.order.backlogs.after(backlogAddress(key, '*'), 0))) await this.free(key);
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
  private async change(key: KeyAddress, change: (mark: MarkRecord) => MarkRecord): Promise<boolean> {
    const { marks } = this.services.order;
    for (;;) {
      const entry = await marks.get(markKey(key));
      if (entry?.value?.state !== 'parked') return false;
      if ((await marks.replace(markKey(key), change(entry.value), entry.revision)) !== undefined) return true;
    }
  }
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
