import { VERSION } from '../../broker/headers.js';
import { storedAtOf } from '../../core/topology/stream-time.js';
import { type Head, headOf, keyOf } from '../../features/dead-letters/letter-format.js';
import type { MessageStore } from '../../features/dead-letters/message-store.js';
import { backlogAddress, backlogFilter } from '../../features/ordering/keys/order-store.js';
import { type Candidate, isSameMessage, type Kept, type RecordPlace } from './candidate.js';
import { keyTokensOf } from './copy.js';
import type { Handler } from './scope.js';
import type { Search } from './search.js';

/** The most that is read in one search for a record whose address is not known. */
const MAX_RECORDS = 2000;
const MAX_BYTES = 16 * 1024 * 1024;
/** A message's dead letter is looked up by its address for this many redrives. */
export const MAX_GENERATIONS = 16;
/** Allows for the clocks of the servers that hold a message and its record. */
export const CLOCK_SKEW = 1000;

/** The result of a search for a message's record. With `too-many`, the search ended early. */
export type Lookup = Kept | 'none' | 'too-many';

interface Listing {
  readonly records: Kept[];
  /** The entry that was read last. */
  readonly last: number;
  readonly isComplete: boolean;
}

export function storeOf({ assembly: { deadLetters, ordering } }: Handler, place: RecordPlace): MessageStore<Head> {
  const stores = {
    backlog: ordering.store.backlogs,
    dead: deadLetters.queue.store.box,
    redrive: deadLetters.redrives.box,
  };
  return stores[place];
}

/** Returns the filter for the addresses of all of the handler's records in that place. */
export function addressesOf({ consumer }: Handler, place: RecordPlace): string {
  return place === 'backlog' ? backlogFilter(consumer) : `${consumer}.*`;
}

/** Finds the backlog entry, the dead letter or the redrive that one handler has for one message. */
export class RecordFinder {
  constructor(
    private readonly search: Search,
    private readonly handler: Handler,
    private readonly message: Candidate,
  ) {}

  /** `sequence` is that of the message in the stream that the handler's consumer reads, if it is known. */
  async inBacklog(sequence: number | undefined): Promise<Lookup> {
    const { consumer, layout } = this.handler;
    const { subject, headers } = this.message;
    const key = layout ? keyTokensOf(layout, subject).join('.') : '';
    const addresses = key ? backlogAddress({ consumer, key }, '*') : backlogFilter(consumer);
    // An entry's address ends in its version or its sequence, which saves the search of a long backlog.
    for (const order of [Number(headers.get(VERSION) || NaN), sequence].filter(Number.isSafeInteger)) {
      const kept = await this.at('backlog', addresses.replace(/\*$/, String(order)));
      if (kept && isSameMessage(this.message, kept.head)) return kept;
    }
    return this.scanFor('backlog', addresses);
  }

  /**
   * Finds the dead letter or the redrive. Each is written before the one that it replaces is removed, so reading them in
   * that order misses none that is moving.
   *
   * @param storedAt The message's time as the handler sees it, if that is known.
   */
  async amongLetters(storedAt: string | undefined): Promise<Lookup> {
    if (storedAt === undefined) return this.scanLetters();
    const { consumer } = this.handler;
    const head = headOf({ ...this.message, consumer, storedAt });
    // No message was redriven more often than the service has redriven any. One more may be under way.
    const redrives = (await this.search.stream(storeOf(this.handler, 'redrive').stream.name))?.lastSequence ?? 0;
    for (let generation = 0; generation <= Math.min(redrives + 1, MAX_GENERATIONS); generation++) {
      const address = `${consumer}.${keyOf({ ...head, generation })}`;
      const kept = (generation > 0 && (await this.at('redrive', address))) || (await this.at('dead', address));
      if (kept) return kept;
    }
    return redrives > MAX_GENERATIONS ? this.scanLetters() : 'none';
  }

  private async scanLetters(): Promise<Lookup> {
    const addresses = addressesOf(this.handler, 'dead');
    const dead = await this.scanFor('dead', addresses);
    if (typeof dead === 'object') return dead;
    const redrive = await this.scanFor('redrive', addresses);
    if (redrive !== 'none' || dead === 'too-many') return redrive === 'none' ? dead : redrive;
    // A redrive may have failed between the two searches.
    return this.scanFor('dead', addresses);
  }

  private async at(place: RecordPlace, address: string): Promise<Kept | undefined> {
    const store = storeOf(this.handler, place);
    const letter = await store.next(address, 0, this.search.broker.maxPayload);
    if (!letter) return undefined;
    // A corrupt record and its replacement share an address.
    const intact = letter.head ? letter : await store.after(address, letter.entry);
    if (!intact) throw store.corruption(letter);
    this.search.spend(intact.rest.length);
    return { place, head: intact.head, entry: intact.entry };
  }

  /** Searches all records at those addresses, or if they are too many, the first that were written after the message. */
  private async scanFor(place: RecordPlace, addresses: string): Promise<Lookup> {
    const { search, handler, message } = this;
    const store = storeOf(handler, place);
    const listOnce = (after: number): Promise<Listing> =>
      search.once(`records ${store.subject(addresses)} ${after}`, () => this.list(place, addresses, after));
    let listing = await listOnce(0);
    if (this.pick(listing) === 'too-many') {
      const stream = await search.stream(store.stream.name);
      if (stream) listing = await listOnce(await search.sequenceBefore(stream, storedAtOf(message) - CLOCK_SKEW));
    }
    const found = this.pick(listing);
    // The page's messages share a listing, so this one's record may have been written since.
    return found === 'none' ? this.pick(await this.list(place, addresses, listing.last)) : found;
  }

  private pick({ records, isComplete }: Listing): Lookup {
    return records.find(({ head }) => isSameMessage(this.message, head)) ?? (isComplete ? 'none' : 'too-many');
  }

  private async list(place: RecordPlace, addresses: string, after: number): Promise<Listing> {
    const { search, handler } = this;
    const store = storeOf(handler, place);
    const records: Kept[] = [];
    let [count, bytes, last] = [0, 0, after];
    for await (const letter of store.allWithCorrupt(addresses, after)) {
      if (count++ === MAX_RECORDS || bytes > MAX_BYTES) return { records, last, isComplete: false };
      const size = (letter.head ? letter.rest : letter.message.data).length;
      search.spend(size);
      bytes += size;
      last = letter.entry;
      if (letter.head) records.push({ place, head: letter.head, entry: letter.entry });
      else search.note(store.corruption(letter).message);
    }
    return { records, last, isComplete: true };
  }
}
