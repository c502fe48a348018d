import { covers } from '../util/subject.js';
import { type Broker, readsInFlight, type StoredMessage } from './broker.js';

/** Which messages of a stream to read. */
export interface ScanRange {
  readonly filter: string;
  /** Default 0. */
  readonly after?: number | undefined;
  /** By default the scan ends when no later message matches. */
  readonly upTo?: number | undefined;
  /** The size of the largest message that the stream can hold. Default `max_payload`. */
  readonly largest?: number | undefined;
  /**
   * Set it if the filter may match much of the stream. Otherwise a scan from 0 asks the server's subject index for the
   * first match, which takes time for every subject that matches.
   */
  readonly isBroad?: boolean | undefined;
}

/** A run of sequences that is read from its start to its end, beside the other lanes. */
interface Lane {
  next: number;
  readonly last: number;
  /** The matches that wait for the earlier lanes to end. */
  readonly found: StoredMessage[];
}

/** The matches that a lane should hold. The last read of a lane may be wasted, so a short lane costs more reads. */
const MATCHES_PER_LANE = 8;
/** Above this many bytes that wait for earlier lanes, only the first lane is read. */
const MAX_BYTES_AHEAD = 4 * 1024 * 1024;
/** For how many rounds the server is given the filter after a message that did not match. */
const FILTERED_ROUNDS = 16;

/**
 * Yields the matching messages in order, with several reads in flight. It needs only the permission to read messages,
 * so it creates no consumer. It reads ahead, so a message may have been removed by the time that it is yielded. No read
 * is in flight while the caller holds a message, and a scan of a few messages reads nothing ahead.
 */
export async function* scan(
  broker: Pick<Broker, 'read' | 'maxPayload'>,
  stream: string,
  range: ScanRange,
): AsyncGenerator<StoredMessage> {
  const { filter, after = 0, upTo = Infinity, largest = broker.maxPayload } = range;
  const lanes = new Lanes(after, upTo, readsInFlight(largest));
  // The server walks all matching subjects for a wildcard read that starts at the stream's first message, and that is
  // where a scan is while its messages are being removed. The filter `>` is free of that cost. So the real filter is
  // sent only while other messages are seen, which also keep the stream's first message behind the scan.
  let filteredRounds = after === 0 && !range.isBroad ? 1 : 0;
  for (let starts = lanes.nextStarts(); starts.length > 0; starts = lanes.nextStarts()) {
    const subject = filteredRounds-- > 0 ? filter : '>';
    const answers = await Promise.all(
      starts.map((seq) => broker.read(stream, { next_by_subj: subject, seq }, largest)),
    );
    for (const [index, message] of answers.entries()) {
      const isMatch = message !== undefined && covers(filter, message.subject);
      if (message && !isMatch) filteredRounds = FILTERED_ROUNDS;
      lanes.advance(starts[index]!, message?.sequence ?? Infinity, isMatch ? message : undefined);
    }
    yield* lanes.takeReady();
  }
}

/** Divides a range of sequences into lanes, and puts what they find back in order. */
class Lanes {
  /** In order. The last lane reaches to the end of the range, and new lanes are cut from its start. */
  private readonly lanes: Lane[];
  private matches = 0;
  private bytesAhead = 0;
  /** The moving average of the logarithm of the distance between matches, which one huge gap hardly changes. */
  private logGap = 0;

  constructor(
    after: number,
    upTo: number,
    private readonly maxWidth: number,
  ) {
    this.lanes = [{ next: after + 1, last: upTo, found: [] }];
  }

  /** Returns the sequences from which to read next, or none at the end. */
  nextStarts(): number[] {
    const { lanes } = this;
    const wanted = Math.min(this.maxWidth, 1 + Math.floor(this.matches / MATCHES_PER_LANE));
    const width = this.bytesAhead > MAX_BYTES_AHEAD ? 1 : wanted;
    const length = Math.round(MATCHES_PER_LANE * Math.exp(this.logGap));
    // The count of all lanes is limited too, because finished ones wait for a slow first lane.
    for (let open = lanes.filter(isOpen).length; open < width && lanes.length < 4 * width; open++) {
      const tail = lanes.at(-1)!;
      const cut = tail.next + length;
      if (!isOpen(tail) || cut > tail.last) break;
      lanes.splice(-1, 1, { ...tail, last: cut - 1 }, { next: cut, last: tail.last, found: [] });
    }
    return lanes
      .filter(isOpen)
      .slice(0, width)
      .map(({ next }) => next);
  }

  /** Records that nothing from `start` to `end` matches, except `match`, which is at `end`. */
  advance(start: number, end: number, match: StoredMessage | undefined): void {
    for (const lane of this.lanes) {
      if (lane.next > end) return;
      if (lane.next < start || !isOpen(lane)) continue;
      lane.next = Math.min(end, lane.last) + 1;
      if (!match || end > lane.last) continue;
      lane.found.push(match);
      this.matches++;
      this.bytesAhead += match.data.length;
      this.logGap += (Math.log(end - start + 1) - this.logGap) / 16;
    }
  }

  /** Returns the matches that no earlier one can precede any more. */
  takeReady(): StoredMessage[] {
    const { lanes } = this;
    const ready = lanes[0]!.found.splice(0);
    while (lanes.length > 1 && !isOpen(lanes[0]!)) {
      lanes.shift();
      for (const message of lanes[0]!.found.splice(0)) ready.push(message);
    }
    for (const { data } of ready) this.bytesAhead -= data.length;
    return ready;
  }
}

function isOpen({ next, last }: Lane): boolean {
  return next <= last && next !== Infinity;
}
