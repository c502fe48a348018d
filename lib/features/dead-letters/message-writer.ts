import {
  ApiCode,
  type Broker,
  BrokerError,
  failedWith,
  isStorageFull,
  type StoredMessage,
} from '../../broker/broker.js';
import { CorruptRecord } from '../../broker/corrupt-record.js';
import { expectSubjectSequence, MESSAGE_ID } from '../../broker/headers.js';
import { isUnsafeRead, readableBytes } from '../../broker/read-size.js';
import { readSubject } from '../../core/topology/permissions.js';
import { checksum, encodeOriginal, type Head, joinLine, type Letter, type Original } from './letter-format.js';
import { HEADER_BYTES, type MessageStore } from './message-store.js';

interface WriteOptions {
  readonly id?: string | undefined;
  /** If true, the write does not use the storage reserve. */
  readonly onlyIfRoom?: boolean;
}

/** Records stay within the default `max_payload`, because a reader's leaf node may not share a higher one. */
const DEFAULT_MAX_PAYLOAD = 1024 * 1024;

/** Adds messages to a `MessageStore`, each at most once, and in parts if it is large. A store needs only one writer. */
export class MessageWriter<H extends Head> {
  private lastSplitWrite: Promise<unknown> = Promise.resolve();

  constructor(
    private readonly broker: Broker,
    private readonly store: MessageStore<H>,
  ) {}

  /**
   * Stores a message. Returns `undefined` if the address is taken, or if that id is in the stream's duplicate window.
   */
  async add(
    address: string,
    head: H,
    message: Original,
    ids: { whole?: string | undefined; split?: string } = {},
  ): Promise<Omit<Letter<H>, 'rest'> | undefined> {
    const hasLetter = async (): Promise<boolean> =>
      (await this.store.after(address, 0, this.broker.maxPayload)) !== undefined;
    const write = async (written: H, body: Uint8Array, id?: string): ReturnType<MessageWriter<H>['add']> => {
      const entry = await this.writeOnce(this.store.subject(address), body, hasLetter, { id });
      return entry === undefined ? undefined : { head: written, entry };
    };
    const original = encodeOriginal(message);
    const whole = joinLine(head, original);
    const largest = readableBytes(Math.min(this.broker.maxPayload, DEFAULT_MAX_PAYLOAD)) - HEADER_BYTES;
    if (whole.length <= largest) return write(head, whole, ids.whole);

    // An earlier release may have stored the message, whole or in larger parts. Nothing would remove other parts of it.
    const stored = await this.storedHead(address);
    if (stored && !stored.parts) return undefined;
    const formerSize = this.broker.maxPayload - HEADER_BYTES;
    const size = stored?.parts?.size === formerSize ? formerSize : largest;
    const split = { ...head, parts: { count: Math.ceil(original.length / size), size, checksum: checksum(original) } };
    // A full server accepts one write beyond its limit, so the storage reserve covers a whole record but not its parts.
    // The parts leave that room alone: they cannot be removed to regain it, as another worker's record may need them.
    const mayStayWhole = !stored && whole.length <= formerSize;
    let letter;
    try {
      // The parts are written first, so that every visible record is complete.
      letter = await this.inTurn(async () => {
        await this.writeParts(address, split, original, mayStayWhole);
        return write(split, joinLine(split), ids.split);
      });
    } catch (error) {
      if (!isStorageFull(error) || !mayStayWhole) throw error;
      letter = await write(head, whole, ids.whole);
    }
    await this.removeUnusedParts(address, split, letter?.head);
    return letter;
  }

  /** Returns false if a message of that many bytes is too small to be stored in parts. */
  maySplit(size: number): boolean {
    return size > Math.min(this.broker.maxPayload, DEFAULT_MAX_PAYLOAD) / 2;
  }

  /**
   * Removes the parts of a message whose `add` was given up, unless a record has them. Call it only once the message is
   * settled: until then, another worker may be writing a record that needs them.
   */
  async removeStrayParts(address: string, head: H): Promise<void> {
    if (!(await this.store.after(address, 0, this.broker.maxPayload))) await this.store.removeStrayParts(head);
  }

  /** Split records take turns. Otherwise their first parts could fill a stream with a limit, and leave none complete. */
  private inTurn<T>(write: () => Promise<T>): Promise<T> {
    const written = this.lastSplitWrite.then(write);
    this.lastSplitWrite = Promise.allSettled([written]);
    return written;
  }

  private async writeParts(address: string, head: Head, original: Buffer, onlyIfRoom: boolean): Promise<void> {
    const { size } = head.parts!;
    for (const [index, subject] of this.store.partSubjects(head).entries()) {
      const part = original.subarray(index * size, (index + 1) * size);
      // An intact earlier record keeps its parts, which its checksum covers. A handler may have changed the headers
      // since.
      const isIntact = ({ data }: StoredMessage): true | Promise<boolean> =>
        part.equals(data) || this.hasIntactLetter(address);
      await this.writeOnce(subject, part, isIntact, { onlyIfRoom });
    }
  }

  /** Removes the parts if a whole record has taken the address, after which no record can refer to them. */
  private async removeUnusedParts(address: string, split: Head, written: Head | undefined): Promise<void> {
    try {
      const stored = written ?? (await this.storedHead(address));
      if (stored && !stored.parts && (await this.mayRead())) await this.store.removeParts(split);
    } catch (error) {
      // The record is stored, and a retry would neither report it nor come back here. A leftover part only takes room.
      if (!(error instanceof BrokerError)) throw error;
    }
  }

  private mayRead(): Promise<boolean> {
    return this.broker.mayPublish(readSubject(this.store.stream.name));
  }

  private async hasIntactLetter(address: string): Promise<boolean> {
    const letter = await this.store.after(address, 0);
    return letter !== undefined && !((await this.store.open(letter)) instanceof CorruptRecord);
  }

  /** Returns the head of the record at that address, if there is one and it can be read. */
  private async storedHead(address: string): Promise<H | undefined> {
    if (!(await this.mayRead())) return undefined;
    return (await this.store.after(address, 0, this.broker.maxPayload).catch(ignoreUnreadable))?.head;
  }

  /**
   * Writes unless the subject has an intact message. A message id alone is not enough: the duplicate window expires,
   * and it would also drop a dead letter that was discarded and has to be written again.
   */
  private async writeOnce(
    subject: string,
    body: Uint8Array,
    isIntact: (last: StoredMessage) => boolean | Promise<boolean>,
    options: WriteOptions,
  ): Promise<number | undefined> {
    const written = await this.writeAfter(0, subject, body, options);
    if (written !== 'taken') return written;
    const stored = await this.store.read({ last_by_subj: subject }, this.broker.maxPayload).catch(ignoreUnreadable);
    // A message that cannot be read is assumed to be intact.
    if (!stored || (await isIntact(stored))) return undefined;
    // The stored message is corrupt, so this one is written after it rather than lost. The write has no id, because
    // some servers remember the id of a refused write.
    const rewritten = await this.writeAfter(stored.sequence, subject, body, { ...options, id: undefined });
    return rewritten === 'taken' ? undefined : rewritten;
  }

  private async writeAfter(
    last: number,
    subject: string,
    body: Uint8Array,
    { id, onlyIfRoom }: WriteOptions,
  ): Promise<number | 'taken' | undefined> {
    const headers = expectSubjectSequence(last);
    if (id) headers.set(MESSAGE_ID, id);
    const { broker } = this;
    try {
      const { sequence, duplicate } = await this.store.stream.use(() =>
        onlyIfRoom && broker.publishIfRoom
          ? broker.publishIfRoom(subject, body, headers)
          : broker.publish(subject, body, headers),
      );
      return duplicate ? undefined : sequence;
    } catch (error) {
      if (failedWith(error, ApiCode.wrongLastSequence)) return 'taken';
      throw error;
    }
  }
}

/** An operator may lack the permission to read the redrive stream, and a leaf-node link may rule a read out. */
function ignoreUnreadable(error: unknown): undefined {
  if (!failedWith(error, 'denied') && !isUnsafeRead(error)) throw error;
}
