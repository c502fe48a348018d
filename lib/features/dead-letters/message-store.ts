import {
  ApiCode,
  type Broker,
  BrokerError,
  failedWith,
  isStorageFull,
  type MessageQuery,
  type NewStream,
  type StoredMessage,
  unless,
} from '../../broker/broker.js';
import { CorruptRecord } from '../../broker/corrupt-record.js';
import { expectSubjectSequence, MESSAGE_ID } from '../../broker/headers.js';
import { isUnsafeRead, readableBytes } from '../../broker/read-size.js';
import { scan, type ScanRange } from '../../broker/scan.js';
import type { Shape } from '../../util/shape.js';
import { covers } from '../../util/subject.js';
import {
  checksum,
  type CorruptLetter,
  decodeOriginal,
  encodeOriginal,
  type Head,
  joinLine,
  keyOf,
  type Letter,
  letterId,
  type Original,
  splitLine,
} from './letter-format.js';
import type { OwnStream } from '../../core/storage/own-stream.js';
import { readSubject } from '../../core/topology/permissions.js';
import { RecordStream } from './record-stream.js';

/** Describes the records of one `MessageStore`. */
export interface LetterKind {
  /** The name of a record in error messages. */
  readonly name: string;
  /** The shape of a record's head. */
  readonly shape: Shape;
  /** Returns the effect of a corrupt record, and how to fix it. */
  advice(id: string): string;
}

interface WriteOptions {
  readonly id?: string | undefined;
  /** If true, the write does not use the storage reserve. */
  readonly onlyIfRoom?: boolean;
}

/** Room for the headers that make a write conditional. */
const HEADER_BYTES = 192;
/** Records stay within the default `max_payload`, because a reader's leaf node may not share a higher one. */
const DEFAULT_MAX_PAYLOAD = 1024 * 1024;

/** A stream that stores whole messages of any size, each with a JSON head. docs/formats.md describes the layout. */
export class MessageStore<H extends Head> {
  readonly stream: OwnStream;
  private lastSplitWrite: Promise<unknown> = Promise.resolve();

  constructor(
    private readonly broker: Broker,
    name: string,
    private readonly prefix: string,
    private readonly kind: LetterKind,
    config: Omit<NewStream, 'name'> = {},
  ) {
    this.stream = new RecordStream(broker, { name, subjects: [`${prefix}.>`], discard: 'new', ...config });
  }

  /** The filter for the parts of all large records. */
  get partFilter(): string {
    return `${this.prefix}.part.>`;
  }

  subject(address: string): string {
    return `${this.prefix}.letter.${address}`;
  }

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
      (await this.after(address, 0, this.broker.maxPayload)) !== undefined;
    const write = async (written: H, body: Uint8Array, id?: string): ReturnType<MessageStore<H>['add']> => {
      const entry = await this.writeOnce(this.subject(address), body, hasLetter, { id });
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

  /**
   * Ends the tries to `add` a message. Returns the record at that address if there is one, and otherwise removes the
   * parts that were written. Call it only if no other worker may be adding the message.
   */
  async abandon(address: string, head: H): Promise<Letter<H> | undefined> {
    const letter = await this.after(address, 0, this.broker.maxPayload);
    if (!letter) await this.removeAll(`${this.prefix}.part.${keyOf(head)}.>`, this.broker.maxPayload);
    return letter;
  }

  parse(message: StoredMessage): Letter<H> | CorruptLetter {
    const entry = message.sequence;
    const lines = splitLine<H>(message.data, this.kind.shape);
    if (lines) return { head: lines[0], rest: lines[1], entry };
    return { entry, message, address: message.subject.slice(this.subject('').length) };
  }

  /**
   * Returns the first record after that entry whose address matches, even if it is corrupt. With `largest`, the read
   * counts against the connection's budget.
   */
  async next(filter: string, entry: number, largest?: number): Promise<Letter<H> | CorruptLetter | undefined> {
    const message = await this.read({ next_by_subj: this.subject(filter), seq: entry + 1 }, largest);
    return message && this.parse(message);
  }

  /** Like `next`, but skips corrupt records. */
  async after(filter: string, entry: number, largest?: number): Promise<Letter<H> | undefined> {
    let letter = await this.next(filter, entry, largest);
    while (letter && !('rest' in letter)) letter = await this.next(filter, letter.entry, largest);
    return letter;
  }

  /** Returns the record at that entry if its address matches, even if it is corrupt. */
  async at(filter: string, entry: number): Promise<Letter<H> | CorruptLetter | undefined> {
    const message = entry > 0 ? await this.read({ seq: entry }, this.broker.maxPayload) : undefined;
    return message && covers(this.subject(filter), message.subject) ? this.parse(message) : undefined;
  }

  /** Returns the entry of the last record whose address matches, or 0. The server visits every match to find it. */
  async lastEntry(filter: string): Promise<number> {
    return (await this.read({ last_by_subj: this.subject(filter) }, this.broker.maxPayload))?.sequence ?? 0;
  }

  /** Counts the matching addresses that have a record. Returns `undefined` if the NATS user may not ask for that. */
  async countAddresses(filter: string): Promise<number | undefined> {
    const { broker, stream } = this;
    if (!(await broker.mayPublish(`$JS.API.STREAM.INFO.${stream.name}`))) return undefined;
    return broker.countSubjects(stream.name, this.subject(filter));
  }

  /** Yields the records after that entry whose addresses match, oldest first. It reads ahead, as `scan` describes. */
  async *allWithCorrupt(
    filter: string,
    after = 0,
    options: Pick<ScanRange, 'upTo' | 'isBroad'> = {},
  ): AsyncGenerator<Letter<H> | CorruptLetter> {
    const range = { ...options, filter: this.subject(filter), after };
    try {
      for await (const message of scan(this.broker, this.stream.name, range)) yield this.parse(message);
    } catch (error) {
      if (!failedWith(error, ApiCode.streamNotFound)) throw error;
    }
  }

  async *all(filter: string, after = 0): AsyncGenerator<Letter<H>> {
    for await (const letter of this.allWithCorrupt(filter, after)) if ('rest' in letter) yield letter;
  }

  /** Returns the original message, or an error that names the record if it or one of its parts is corrupt. */
  async open(letter: Letter<H>): Promise<Original | CorruptRecord> {
    const pieces = [letter.rest];
    for (const subject of this.partSubjects(letter.head)) {
      const part = await this.broker.read(this.stream.name, { last_by_subj: subject }, largestPart(letter.head));
      if (!part) return this.corruption(letter, `It lacks ${subject}. `);
      pieces.push(part.data);
    }
    return decodeOriginal(letter.head, Buffer.concat(pieces)) ?? this.corruption(letter);
  }

  corruption(letter: Letter<H> | CorruptLetter, detail = ''): CorruptRecord {
    const { kind, stream } = this;
    return new CorruptRecord(kind.name, stream.name, letter.entry, detail + kind.advice(letterId(letter)));
  }

  /**
   * Removes the record before its parts, so that every visible record is complete. `onGone` is called between the two,
   * with false if the record had already been removed.
   */
  async remove(
    { head, entry }: { head?: Head | undefined; entry: number },
    onGone?: (removed: boolean) => void,
  ): Promise<void> {
    const removed = await this.broker.remove(this.stream.name, entry);
    onGone?.(removed);
    if (head) await this.removeParts(head);
  }

  async removeParts(head: Head): Promise<void> {
    // A corrupt part and its replacement share a subject.
    for (const subject of this.partSubjects(head)) await this.removeAll(subject, largestPart(head));
  }

  private async removeAll(filter: string, largest: number): Promise<void> {
    const after = (sequence: number): Promise<StoredMessage | undefined> =>
      this.read({ next_by_subj: filter, seq: sequence + 1 }, largest);
    for (let part = await after(0); part; part = await after(part.sequence)) {
      await this.broker.remove(this.stream.name, part.sequence);
    }
  }

  /** Split records take turns. Otherwise their first parts could fill a stream with a limit, and leave none complete. */
  private inTurn<T>(write: () => Promise<T>): Promise<T> {
    const written = this.lastSplitWrite.then(write);
    this.lastSplitWrite = Promise.allSettled([written]);
    return written;
  }

  private async writeParts(address: string, head: Head, original: Buffer, onlyIfRoom: boolean): Promise<void> {
    const { size } = head.parts!;
    for (const [index, subject] of this.partSubjects(head).entries()) {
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
      if (stored && !stored.parts && (await this.mayRead())) await this.removeParts(split);
    } catch (error) {
      // The record is stored, and a retry would neither report it nor come back here. A leftover part only takes room.
      if (!(error instanceof BrokerError)) throw error;
    }
  }

  private mayRead(): Promise<boolean> {
    return this.broker.mayPublish(readSubject(this.stream.name));
  }

  private async hasIntactLetter(address: string): Promise<boolean> {
    const letter = await this.after(address, 0);
    return letter !== undefined && !((await this.open(letter)) instanceof CorruptRecord);
  }

  /** Returns the head of the record at that address, if there is one and it can be read. */
  private async storedHead(address: string): Promise<H | undefined> {
    if (!(await this.mayRead())) return undefined;
    return (await this.after(address, 0, this.broker.maxPayload).catch(ignoreUnreadable))?.head;
  }

  private read(query: MessageQuery, largest?: number): Promise<StoredMessage | undefined> {
    // The stream may not exist, because it is created only for a service that needs it.
    return unless([ApiCode.streamNotFound], this.broker.read(this.stream.name, query, largest));
  }

  private partSubjects(head: Head): string[] {
    const { count = 0, size } = head.parts ?? {};
    return Array.from({ length: count }, (_, index) => `${this.prefix}.part.${keyOf(head)}.${size}.${index}`);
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
    const stored = await this.read({ last_by_subj: subject }, this.broker.maxPayload).catch(ignoreUnreadable);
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
      const { sequence, duplicate } = await this.stream.use(() =>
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

function largestPart({ parts }: Head): number {
  return (parts?.size ?? 0) + HEADER_BYTES;
}

/** An operator may lack the permission to read the redrive stream, and a leaf-node link may rule a read out. */
function ignoreUnreadable(error: unknown): undefined {
  if (!failedWith(error, 'denied') && !isUnsafeRead(error)) throw error;
}
