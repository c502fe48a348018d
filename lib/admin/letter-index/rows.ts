import type { StoredMessage } from '../../broker/broker.js';
import { CorruptRecord } from '../../broker/corrupt-record.js';
import type { Assembly } from '../../create-engine.js';
import type { CorruptLetter, Head, Letter } from '../../features/dead-letters/letter-format.js';
import type { MessageStore } from '../../features/dead-letters/message-store.js';
import { blockedKeyName, type BlockedKeyRecord } from '../../features/ordering/keys/order-store.js';
import { NANOS_PER_MILLI } from '../../util/duration.js';
import { messageOf } from '../found.js';
import { type GroupIdentity, groupOf, groupsOfKey } from '../groups/group-of.js';
import type { Place } from '../letters.js';

/** How many distinct values are shared between rows at a time. */
const MAX_SHARED = 10_000;

type Group = Pick<GroupIdentity, 'id' | 'reason'>;

/** What the filters need to know of a dead letter. */
export interface LetterRow extends Place {
  readonly consumer: string;
  readonly failedAt: number;
  /** Missing if the head is corrupt. */
  readonly reason: Group['reason'] | undefined;
  /** Like `subject`, it is missing if any part of the dead letter is corrupt. */
  readonly group: Group | undefined;
  readonly subject: string | undefined;
  /** For an ordinary dead letter, its `messageOf`. */
  readonly message?: string | undefined;
  /** For a backlog entry, when its key was parked. */
  readonly parkedAt?: number | undefined;
  /** For a backlog entry, the name of its key's record. */
  readonly keyName?: string | undefined;
}

/** A backlog entry. Whether it is a dead letter depends on its key's record. */
export interface BacklogRow {
  readonly entry: number;
  readonly consumer: string;
  readonly addedAt: number;
  readonly subject: string | undefined;
  /** Missing if the head is corrupt. */
  readonly keyName: string | undefined;
  readonly keyDigest: string;
  readonly order: number;
}

/** What a parked key's record says about its backlog entries. */
export interface ParkedKey {
  readonly next: number;
  readonly failedOrder: number | undefined;
  readonly failedAt: number;
  readonly failed: Group | undefined;
  readonly behind: Group;
}

/** Turns stored records into rows, which share their repeated values. */
export class RowMaker {
  private readonly shared = new Map<string, unknown>();

  constructor(private readonly assembly: Assembly) {}

  async ordinary(stored: StoredMessage): Promise<LetterRow> {
    const { box } = this.assembly.deadLetters.queue.store;
    const letter = box.parse(stored);
    const subject = await subjectOf(box, letter);
    const { head } = letter;
    const group = letter.head && subject !== undefined ? this.group(groupOf({ id: '', letter })) : undefined;
    return {
      isParked: false,
      entry: letter.entry,
      consumer: this.text(letter.head ? letter.head.consumer : letter.address.split('.')[0]!),
      failedAt: head ? Date.parse(head.failedAt) : Number(stored.storedAt) / NANOS_PER_MILLI,
      reason: group?.reason ?? head?.reason,
      group,
      subject,
      message: head && messageOf(head),
    };
  }

  async backlog(stored: StoredMessage): Promise<BacklogRow> {
    const { backlogs } = this.assembly.ordering.store;
    const letter = backlogs.parse(stored);
    const { head } = letter;
    const [consumer = '', keyDigest = ''] = stored.subject.slice(backlogs.subject('').length).split('.');
    return {
      entry: letter.entry,
      consumer: this.text(consumer),
      addedAt: head ? Date.parse(head.addedAt) : Number(stored.storedAt) / NANOS_PER_MILLI,
      subject: await subjectOf(backlogs, letter),
      keyName: head && this.text(blockedKeyName(head)),
      keyDigest: this.text(keyDigest),
      order: head?.order ?? 0,
    };
  }

  /** Returns `undefined` for a key that is only waiting. */
  parkedKey(record: BlockedKeyRecord): ParkedKey | undefined {
    if (record.state !== 'parked') return undefined;
    const { failed, behind } = groupsOfKey(record);
    return {
      next: record.next ?? 0,
      failedOrder: record.failure?.order,
      failedAt: Date.parse(record.failure?.failedAt ?? ''),
      failed: failed && this.group(failed),
      behind: this.group(behind),
    };
  }

  private group({ id, reason }: GroupIdentity): Group {
    return this.share(`group ${id}`, { id, reason });
  }

  private text(text: string): string {
    return this.share(text, text);
  }

  private share<T>(name: string, value: T): T {
    if (this.shared.size >= MAX_SHARED) this.shared.clear();
    if (!this.shared.has(name)) this.shared.set(name, value);
    return this.shared.get(name) as T;
  }
}

async function subjectOf<H extends Head>(
  store: MessageStore<H>,
  letter: Letter<H> | CorruptLetter,
): Promise<string | undefined> {
  const original = 'rest' in letter ? await store.open(letter) : undefined;
  return original instanceof CorruptRecord ? undefined : original?.subject;
}
