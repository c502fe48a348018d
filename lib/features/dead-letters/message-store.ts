import {
  ApiCode,
  type Broker,
  failedWith,
  type MessageQuery,
  type NewStream,
  type StoredMessage,
  unless,
} from '../../broker/broker.js';
import { CorruptRecord } from '../../broker/corrupt-record.js';
import { scan, type ScanRange } from '../../broker/scan.js';
import type { Shape } from '../../util/shape.js';
import { covers } from '../../util/subject.js';
import {
  type CorruptLetter,
  decodeOriginal,
  type Head,
  keyOf,
  type Letter,
  letterId,
  type Original,
  splitLine,
} from './letter-format.js';
import type { OwnStream } from '../../core/storage/own-stream.js';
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

/** Room for the headers that make a write conditional. */
export const HEADER_BYTES = 192;

/**
 * Reads and removes the messages of a stream that stores them whole at any size, each with a JSON head. `MessageWriter`
 * adds them, and docs/formats.md describes the layout.
 */
export class MessageStore<H extends Head> {
  readonly stream: OwnStream;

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

  /** Removes the parts of any size that a message has without a record. */
  removeStrayParts(head: Head): Promise<void> {
    return this.removeAll(`${this.prefix}.part.${keyOf(head)}.>`, this.broker.maxPayload);
  }

  read(query: MessageQuery, largest?: number): Promise<StoredMessage | undefined> {
    // The stream may not exist, because it is created only for a service that needs it.
    return unless([ApiCode.streamNotFound], this.broker.read(this.stream.name, query, largest));
  }

  partSubjects(head: Head): string[] {
    const { count = 0, size } = head.parts ?? {};
    return Array.from({ length: count }, (_, index) => `${this.prefix}.part.${keyOf(head)}.${size}.${index}`);
  }

  private async removeAll(filter: string, largest: number): Promise<void> {
    const after = (sequence: number): Promise<StoredMessage | undefined> =>
      this.read({ next_by_subj: filter, seq: sequence + 1 }, largest);
    for (let part = await after(0); part; part = await after(part.sequence)) {
      await this.broker.remove(this.stream.name, part.sequence);
    }
  }
}

function largestPart({ parts }: Head): number {
  return (parts?.size ?? 0) + HEADER_BYTES;
}
