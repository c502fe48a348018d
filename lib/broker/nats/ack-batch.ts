import type { AckRoute } from './ack-route.js';
import type { Delivered } from './message.js';

const PUB = Buffer.from('PUB ');
const ENDINGS = { ack: Buffer.from(' 4\r\n+ACK\r\n'), terminate: Buffer.from(' 5\r\n+TERM\r\n') };
/** A reply subject goes between a command's subject and its size. */
const SPACE_BEFORE_SIZE = / (?=\d\r)/;

/** An ack or a terminate that has not been sent yet. */
export interface QueuedAck {
  readonly message: Delivered;
  readonly how: keyof typeof ENDINGS;
  readonly done: ((confirmed: boolean) => void) | undefined;
}

/**
 * Acks that are sent in one write, which is several times cheaper than the client's `publish` for each. The batch keeps
 * only their bytes. An object for each ack would outlive the young generation, and keep a socket buffer in memory.
 */
export class AckBatch {
  readonly sequences: number[] = [];
  readonly firstSubject: string;
  private readonly listeners: NonNullable<QueuedAck['done']>[] = [];
  private readonly commands: Buffer;

  /** With `isDistinct`, a message that is in the list twice is acked once. */
  constructor(acks: readonly QueuedAck[], isDistinct: boolean, route: AckRoute) {
    const parts: Uint8Array[] = [];
    const seen = isDistinct ? new Set<number>() : undefined;
    for (const { message, how, done } of acks) {
      if (done) this.listeners.push(done);
      if (seen?.has(message.sequence)) continue;
      seen?.add(message.sequence);
      this.sequences.push(message.sequence);
      parts.push(PUB, route.subjectFor(message.ackSubject), ENDINGS[how]);
    }
    this.firstSubject = Buffer.from(parts[1]!).toString();
    this.commands = Buffer.concat(parts);
  }

  /** Returns the protocol commands, in which each ack asks for a reply, or only the first and the last. */
  askingFor(reply: string, asking: 'each' | 'ends'): Uint8Array[] {
    const { commands } = this;
    const inserted = Buffer.from(` ${reply} `);
    if (asking === 'each' || this.sequences.length === 1) {
      // Latin-1 keeps every byte as it is.
      const withReplies = commands.toString('latin1').split(SPACE_BEFORE_SIZE).join(inserted.toString('latin1'));
      return [Buffer.from(withReplies, 'latin1')];
    }
    const [first, last] = [commands.indexOf(' ', PUB.length), commands.lastIndexOf(' ')];
    const between = commands.subarray(first + 1, last);
    return [commands.subarray(0, first), inserted, between, inserted, commands.subarray(last + 1)];
  }

  end(confirmed: boolean): void {
    for (const listener of this.listeners) listener(confirmed);
  }
}
