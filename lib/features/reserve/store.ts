import { ApiCode, type Broker, type BrokerError, failedWith, unless } from '../../broker/broker.js';
import { attemptsBucket } from '../../core/topology/names.js';

/** A server accepts one message beyond its limit. Sixteen pieces cover that message, and the rest is room for records. */
export const PIECES = 20;
const PIECES_PER_MESSAGE = 16;
const LARGEST_MESSAGE = 8 * 1024 * 1024;
/** If the whole reserve does not fit, it takes this share of the free storage, and leaves the rest to publishers. */
const SHARE_OF_FREE_STORAGE = 0.25;

/**
 * The service's storage reserve: filler records that can be deleted to make room. A `max_bytes` reservation cannot do
 * that job, because a full server refuses writes to every stream. The pieces are in the attempts bucket, where every
 * worker may delete records.
 */
export class ReserveStore {
  private readonly stream: string;
  private readonly prefix: string;
  /** The subjects of the pieces that this process has deleted, and not written again. */
  private readonly borrowed = new Set<string>();

  constructor(
    private readonly broker: Broker,
    service: string,
  ) {
    this.stream = `KV_${attemptsBucket(service)}`;
    this.prefix = `$KV.${attemptsBucket(service)}.reserve.`;
  }

  get hasBorrowed(): boolean {
    return this.borrowed.size > 0;
  }

  /** Returns false if there is no attempts bucket, or if the reserve would take much of that bucket's size limit. */
  async fitsInBucket(): Promise<boolean> {
    const limit = (await this.broker.stream(this.stream))?.config.max_bytes ?? 0;
    return limit < 0 || limit * SHARE_OF_FREE_STORAGE >= PIECES * this.pieceBytes;
  }

  isPiece(subject: string): boolean {
    return subject.startsWith(this.prefix);
  }

  /** Writes the missing pieces. If they do not all fit, returns the refusal, and whether any of them fitted. */
  async fill(): Promise<{ refusal: BrokerError; hadRoom: boolean } | undefined> {
    const { broker, stream } = this;
    const subjects = Array.from({ length: PIECES }, (_, index) => `${this.prefix}${index}`);
    const missing: string[] = [];
    for (const subject of subjects) if (!(await broker.read(stream, { last_by_subj: subject }))) missing.push(subject);
    const written: number[] = [];
    try {
      for (const subject of missing) written.push(await this.write(subject));
      return undefined;
    } catch (error) {
      if (!failedWith(error, 'refused')) throw error;
      const present = PIECES - missing.length;
      const share = Math.ceil((present + written.length) * SHARE_OF_FREE_STORAGE);
      for (const sequence of written.slice(Math.max(0, share - present))) await broker.remove(stream, sequence);
      return { refusal: error, hadRoom: written.length > 0 };
    }
  }

  /** Deletes the pieces that make room for the largest message, and leaves those for records. */
  async borrowForMessage(): Promise<void> {
    for (let index = 0; index < PIECES_PER_MESSAGE; index++) await this.borrow(index);
  }

  /** Deletes a piece that is not one of those for records. Returns false if there is none. */
  async borrowSpare(): Promise<boolean> {
    for (let index = 0; index < PIECES_PER_MESSAGE; index++) if (await this.borrow(index)) return true;
    return false;
  }

  /** Deletes that piece, or by default any. Returns false if there is none. */
  async borrow(index: number | '*' = '*'): Promise<boolean> {
    const { broker, stream } = this;
    const piece = await unless(
      [ApiCode.streamNotFound],
      broker.read(stream, { last_by_subj: `${this.prefix}${index}` }),
    );
    if (!piece) return false;
    this.borrowed.add(piece.subject);
    await broker.remove(stream, piece.sequence);
    return true;
  }

  /** Writes the borrowed pieces again, for as long as `mayContinue` returns true. */
  async giveBack(mayContinue: () => boolean): Promise<void> {
    for (const subject of [...this.borrowed]) {
      if (!mayContinue()) return;
      await this.write(subject);
      this.borrowed.delete(subject);
    }
  }

  private get pieceBytes(): number {
    return Math.ceil(Math.min(this.broker.maxPayload, LARGEST_MESSAGE) / PIECES_PER_MESSAGE);
  }

  private async write(subject: string): Promise<number> {
    const piece = Buffer.from(JSON.stringify({ v: 1, filler: '0'.repeat(this.pieceBytes) }));
    return (await this.broker.publish(subject, piece)).sequence;
  }
}
