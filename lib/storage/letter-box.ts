import {
  ApiCode,
  type Broker,
  failedWith,
  type MessageQuery,
  type NewStream,
  type StoredMessage,
  unless,
} from '../broker/broker.js';
import { expectSubjectSequence, headersFrom, markReceived, MESSAGE_ID } from '../broker/headers.js';
import type { Delivery } from '../delivery/delivery.js';
import { digest } from '../util/text.js';
import type { Position } from './attempt-store.js';
import { OwnStream } from './own-stream.js';

export type Original = Pick<Delivery, 'subject' | 'headers' | 'data'>;

/** The first line of a letter. */
export interface Head extends Position {
  v: 1;
  generation: number;
  /** Set when the original did not fit, and lies in messages of its own. */
  parts?: { count: number; size: number };
}

/** A stored letter, with its head read. */
export interface Letter<H extends Head> {
  readonly head: H;
  /** Its sequence in the box's stream. */
  readonly entry: number;
  readonly rest: Uint8Array;
}

/** The first line of the original, which its bytes follow. */
interface OriginalHead {
  subject: string;
  headers: [string, string[]][];
}

/** Room for the headers that make a write conditional. */
const HEADER_BYTES = 192;
const NEWLINE = 0x0a;

/** A stream of whole messages with a line of JSON about each, of any size. docs/formats.md describes the layout. */
export class LetterBox<H extends Head> {
  readonly stream: OwnStream;

  constructor(
    private readonly broker: Broker,
    name: string,
    private readonly prefix: string,
    config: Omit<NewStream, 'name'> = {},
  ) {
    this.stream = new OwnStream(broker, { name, subjects: [`${prefix}.>`], discard: 'new', ...config });
  }

  subject(address: string): string {
    return `${this.prefix}.letter.${address}`;
  }

  /** Gives nothing if the address has a letter already, or if the stream has lately had one with that id. */
  async add(
    address: string,
    head: H,
    { subject, headers, data }: Original,
    ids: { whole?: string | undefined; split?: string } = {},
  ): Promise<Omit<Letter<H>, 'rest'> | undefined> {
    const write = async (written: H, body: Uint8Array, id?: string): ReturnType<LetterBox<H>['add']> => {
      const entry = await this.writeOnce(this.subject(address), body, id);
      return entry === undefined ? undefined : { head: written, entry };
    };
    const original = joinLine({ subject, headers: [...headers] }, data);
    const whole = joinLine(head, original);
    const size = this.broker.maxPayload - HEADER_BYTES;
    if (whole.length <= size) return write(head, whole, ids.whole);

    // The parts go first, so that a letter which can be seen is complete.
    const split = { ...head, parts: { count: Math.ceil(original.length / size), size } };
    for (const [index, part] of this.partSubjects(split).entries()) {
      await this.writeOnce(part, original.subarray(index * size, (index + 1) * size));
    }
    return write(split, joinLine(split), ids.split);
  }

  /** The first letter after that entry whose address matches. */
  after(filter: string, entry: number): Promise<Letter<H> | undefined> {
    return this.read({ next_by_subj: this.subject(filter), seq: entry + 1 });
  }

  async lastEntry(): Promise<number> {
    return (await this.read({ last_by_subj: `${this.prefix}.letter.>` }))?.entry ?? 0;
  }

  async *all(filter: string, after = 0): AsyncGenerator<Letter<H>> {
    for (let letter = await this.after(filter, after); letter; letter = await this.after(filter, letter.entry)) {
      yield letter;
    }
  }

  async open({ head, entry, rest }: Letter<H>): Promise<Original> {
    const pieces = [rest];
    for (const subject of this.partSubjects(head)) {
      const part = await this.broker.read(this.stream.name, { last_by_subj: subject });
      if (!part)
        throw new Error(`The letter at sequence ${entry} of ${this.stream.name} lacks ${subject}. Discard it.`);
      pieces.push(part.data);
    }
    const [{ subject, headers }, data] = splitLine<OriginalHead>(Buffer.concat(pieces));
    return { subject, headers: markReceived(headersFrom(headers)), data };
  }

  /** The letter goes first, for the same reason. */
  async remove({ head, entry }: Pick<Letter<H>, 'head' | 'entry'>): Promise<void> {
    await this.broker.remove(this.stream.name, entry);
    await this.removeParts(head);
  }

  async removeParts(head: H): Promise<void> {
    for (const subject of this.partSubjects(head)) {
      const part = await this.broker.read(this.stream.name, { last_by_subj: subject });
      if (part) await this.broker.remove(this.stream.name, part.sequence);
    }
  }

  private async read(query: MessageQuery): Promise<Letter<H> | undefined> {
    // The stream is made only for a service that needs it.
    const message = await unless([ApiCode.streamNotFound], this.broker.read(this.stream.name, query));
    return message && toLetter(message);
  }

  private partSubjects(head: Head): string[] {
    const { count = 0, size } = head.parts ?? {};
    return Array.from({ length: count }, (_, index) => `${this.prefix}.part.${keyOf(head)}.${size}.${index}`);
  }

  // Not by message id alone: the duplicate window forgets, and would also swallow a letter that was discarded and is due again.
  private async writeOnce(subject: string, body: Uint8Array, id?: string): Promise<number | undefined> {
    const headers = expectSubjectSequence(0);
    if (id) headers.set(MESSAGE_ID, id);
    try {
      const { sequence, duplicate } = await this.stream.use(() => this.broker.publish(subject, body, headers));
      return duplicate ? undefined : sequence;
    } catch (error) {
      if (failedWith(error, ApiCode.wrongLastSequence)) return undefined;
      throw error;
    }
  }
}

export function headOf({ stream, consumer, sequence, storedAt, generation = 0 }: Position): Head {
  return { v: 1, stream, consumer, sequence, storedAt, generation };
}

export function keyOf({ stream, consumer, sequence, storedAt, generation }: Head): string {
  return digest(32, stream, consumer, String(sequence), storedAt, String(generation));
}

export function toLetter<H extends Head>(message: StoredMessage): Letter<H> {
  const [head, rest] = splitLine<H>(message.data);
  return { head, rest, entry: message.sequence };
}

function joinLine(line: Head | OriginalHead, rest: Uint8Array = new Uint8Array(0)): Buffer {
  return Buffer.concat([Buffer.from(`${JSON.stringify(line)}\n`), rest]);
}

function splitLine<T>(bytes: Uint8Array): [T, Uint8Array] {
  const end = bytes.indexOf(NEWLINE);
  return [JSON.parse(new TextDecoder().decode(bytes.subarray(0, end))) as T, bytes.subarray(end + 1)];
}
