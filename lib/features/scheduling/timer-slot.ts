import { type Broker, BrokerError, type PublishAck, type StreamState } from '../../broker/broker.js';
import { EXPECTED_SUBJECT_SEQUENCE, headersFrom, MESSAGE_ID, type MessageHeaders } from '../../broker/headers.js';
import { scan } from '../../broker/scan.js';
import * as header from '../../broker/timing-headers.js';
import type { Context } from '../../core/context.js';
import { markerSubject, timerSubject } from '../../core/topology/names.js';
import { NANOS_PER_MILLI, parseDuration } from '../../util/duration.js';
import { awaitFiringRound } from './firing-round.js';
import { storeAgain } from './stuck-timers.js';
import { largestIn } from './timer-streams.js';
import { dueAtOf } from './timing.js';

const EMPTY = new Uint8Array(0);

export type SlotContext = Pick<Context, 'broker' | 'clock' | 'timings'>;

/** A stream's state, with the local times between which the server reported it. */
export interface StreamReading {
  readonly state: StreamState;
  readonly askedAt: number;
  readonly answeredAt: number;
}

/** The message on a timer's subject. */
export interface Occupant {
  readonly sequence: number;
  readonly id: string;
  /** `undefined` if it is no timer, such as the marker that the server leaves for an expired message. */
  readonly dueAt: number | undefined;
  /** The TTL of its firing, in milliseconds. */
  readonly ttl: number;
}

export type Waiting = Occupant & { readonly dueAt: number };

/** The requests about one timer's place in its stream. Once the deadline has passed, it writes nothing more. */
export class TimerSlot {
  readonly stream: string;
  private readonly carrier: string;
  private readonly broker: Broker;

  constructor(
    private readonly context: SlotContext,
    private readonly reading: StreamReading,
    private readonly subject: string,
    timer: string,
    private readonly deadline: number,
  ) {
    this.broker = context.broker;
    this.stream = reading.state.config.name;
    this.carrier = timerSubject(this.stream, subject, timer);
  }

  /** The server's time is before this. The publisher's own clock may be wrong, so it only measures what has passed. */
  get latestServerTime(): number {
    return this.reading.state.now + 1 + this.context.clock.now() - this.reading.askedAt;
  }

  /** True if a message that has just fired can be relied on to be under its subject still. */
  get keepsFirings(): boolean {
    const { retention, max_msgs_per_subject: perSubject, subject_transform: transform } = this.reading.state.config;
    return retention === 'limits' && !(perSubject > 0) && !transform;
  }

  /** True if the stream would still hold the timer's firing, had there been one. */
  wouldHoldFiring({ dueAt, ttl }: Waiting): boolean {
    const maxAge = this.reading.state.config.max_age / NANOS_PER_MILLI || Infinity;
    return this.keepsFirings && this.latestServerTime - dueAt < Math.min(ttl, maxAge);
  }

  /** A timer that `read` finds can only fire above this sequence. */
  get knownSequence(): number {
    return this.reading.state.lastSequence;
  }

  async read(): Promise<Occupant | undefined> {
    const head = await this.broker.readHead(this.stream, { last_by_subj: this.carrier }, this.largest);
    if (!head) return undefined;
    const { sequence, headers } = head;
    const ttl = parseDuration(headers.get(header.SCHEDULE_TTL)) ?? Infinity;
    return { sequence, id: headers.get(header.DELAYED_ID), dueAt: dueAtOf(headers), ttl };
  }

  /** Stores the timer, if the occupant is still the same. The stream deduplicates by `writeId`. */
  put(data: Uint8Array, own: MessageHeaders, occupant: Occupant | undefined, writeId: string): Promise<PublishAck> {
    const headers = headersFrom(own);
    headers.set(MESSAGE_ID, writeId);
    headers.set(EXPECTED_SUBJECT_SEQUENCE, String(occupant?.sequence ?? 0));
    return this.publish(this.carrier, data, headers);
  }

  /** Removes the occupant, if it is still the same. With no timer to remove, it only makes the stream remember the id. */
  clear(occupant: Occupant | undefined, writeId: string): Promise<PublishAck> {
    const headers = toHeaders({ [MESSAGE_ID]: writeId, [header.MARKER_REASON]: 'Timer', [header.ROLLUP]: 'sub' });
    if (occupant?.dueAt !== undefined) {
      headers.set(header.SCHEDULER, this.carrier);
      headers.set(header.SCHEDULE_NEXT, 'purge');
      headers.set(EXPECTED_SUBJECT_SEQUENCE, String(occupant.sequence));
      headers.set(header.EXPECTED_SUBJECT, this.carrier);
    }
    return this.publish(markerSubject(this.stream), EMPTY, headers);
  }

  /** Resolves once the server has stored every firing that was due by that time. */
  async awaitFirings(dueAt: number): Promise<void> {
    const { clock, timings } = this.context;
    const earliestServerTime = this.reading.state.now + clock.now() - this.reading.answeredAt;
    if (dueAt > earliestServerTime) await timings.pause(dueAt - earliestServerTime + 1);
    await awaitFiringRound(this.context, this.stream, () => this.timeLeft());
  }

  /** Makes the server try again to fire a timer that it has passed over. */
  async setAgain({ sequence }: Occupant): Promise<void> {
    this.timeLeft();
    await storeAgain(this.broker, this.reading.state, sequence);
  }

  /** Returns the ids of this timer's firings that the stream holds after that sequence. */
  async firingsAfter(after: number): Promise<string[]> {
    const { broker, stream, subject: filter, largest } = this;
    const upTo = (await broker.stream(stream))?.lastSequence ?? 0;
    const ids: string[] = [];
    for await (const { headers } of scan(broker, stream, { filter, after, upTo, largest })) {
      this.timeLeft();
      if (headers.get(header.SCHEDULER) === this.carrier) ids.push(headers.get(header.DELAYED_ID));
    }
    return ids;
  }

  private get largest(): number {
    return largestIn(this.reading.state, this.broker);
  }

  private publish(subject: string, data: Uint8Array, headers: MessageHeaders): Promise<PublishAck> {
    return this.broker.publish(subject, data, headers, this.timeLeft());
  }

  /** @throws BrokerError if there is none. */
  private timeLeft(): number {
    const left = this.deadline - this.context.clock.now();
    if (left <= 0) throw new BrokerError('unavailable', 'the server did not finish changing the timer in time');
    return left;
  }
}

function toHeaders(fields: Record<string, string>): MessageHeaders {
  return headersFrom(Object.entries(fields).map(([name, value]) => [name, [value]]));
}
