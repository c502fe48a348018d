import { ApiCode, type Broker, type ConsumerState, failedWith, type StoredMessage } from '../../broker/broker.js';
import { EXPECTED_SUBJECT_SEQUENCE, expectSubjectSequence, MESSAGE_ID } from '../../broker/headers.js';
import type { OwnStreamUse } from '../../core/needs/own-stream-needs.js';
import { OwnStream } from '../../core/storage/own-stream.js';
import { readSubject } from '../../core/topology/permissions.js';
import { storedAtOf } from '../../core/topology/stream-time.js';
import * as shape from '../../util/shape.js';
import { cronConsumer, cronStream, cronSubject, scheduleSubject, tickSubject } from './names.js';
import type { CronTick, ScheduleDefinition } from './schedule.js';

/** The schedule that is in force. Its times are the server's, in milliseconds. */
export interface ScheduleRecord extends ScheduleDefinition {
  /** No tick up to this time is published. */
  readonly since: number;
  /** Set while an instance with another schedule asks whether this one is still in use: when it last was. */
  readonly lastUsedAt?: number;
}

/** What the server knows about one cron handler. */
export interface CronState {
  /** The server's clock. */
  readonly now: number;
  /** `value` is missing if the record is corrupt. */
  readonly record: { value: ScheduleRecord | undefined; sequence: number; writtenAt: number } | undefined;
  readonly lastTick: { dueAt: number; sequence: number } | undefined;
  /** Every tick up to this time was published, or never will be. */
  readonly handledUpTo: number;
  /** Why no tick may be published now. */
  readonly heldBy: 'pause' | 'last tick' | undefined;
  /** The sequences among which the consumer may still wait for the ack of a replaced tick. Usually there are none. */
  readonly replaced: { readonly after: number; readonly upTo: number };
}

const RECORD = shape.object({
  expression: shape.text,
  timeZone: shape.text,
  missed: shape.text,
  since: shape.count,
  lastUsedAt: shape.optional(shape.count),
});
const TICK = shape.object({ dueAt: shape.date });
const LOST_RACE = [ApiCode.wrongLastSequence, ApiCode.wrongLastSequenceInFlight, ApiCode.duplicateIdInFlight];
/** A lost ack is from just before the crash, so its tick is at most this many messages before the last replaced one. */
const MAX_REPLACED = 1000;
const text = new TextDecoder();

/**
 * The service's cron stream. A tick is also the record of how far its schedule has got, and is stored only in place of
 * the tick that its publisher saw. So one write does both, and a kill or a late instance cannot repeat a tick.
 */
export class CronStore {
  readonly stream: OwnStream;

  constructor(
    private readonly broker: Broker,
    private readonly service: string,
  ) {
    this.stream = new OwnStream(broker, cronStream(service));
  }

  get use(): OwnStreamUse {
    return {
      stream: this.stream,
      purpose: 'cron schedules and ticks',
      essentials: { max_age: 0 },
      access: { worker: ['write', 'read'], operator: ['inspect', 'read'] },
      probes: [cronSubject(this.service, '0.0'), readSubject(this.stream.name)],
    };
  }

  /** Returns `undefined` while the handler's consumer is gone. */
  async read(name: string): Promise<CronState | undefined> {
    const { broker, service, stream } = this;
    // The tick is read first. An older consumer state could miss that it runs, and an older record could miss a purge.
    const tick = await broker.read(stream.name, { last_by_subj: tickSubject(service, name) });
    const [stored, consumer] = await Promise.all([
      broker.read(stream.name, { last_by_subj: scheduleSubject(service, name) }),
      broker.consumer(stream.name, cronConsumer(service, name)),
    ]);
    if (!consumer) return undefined;
    const record = stored && {
      value: shape.parse<ScheduleRecord>(text.decode(stored.data), RECORD),
      sequence: stored.sequence,
      writtenAt: storedAtOf(stored),
    };
    const lastTick = tick && { dueAt: dueAtOf(tick), sequence: tick.sequence };
    const isUnfinished = lastTick !== undefined && !hasSettled(consumer, lastTick.sequence);
    return {
      now: Math.floor(consumer.now),
      record,
      lastTick,
      handledUpTo: Math.max(record?.value?.since ?? 0, lastTick?.dueAt ?? 0),
      heldBy: consumer.paused ? 'pause' : isUnfinished ? 'last tick' : undefined,
      replaced: replacedTicks(consumer, tick),
    };
  }

  /**
   * Acks replaced ticks again. A server that crashes can lose an ack, and nats-server 2.10 then waits permanently for
   * a tick that it can no longer deliver, which would hold back all later ones. It does not say which tick that is.
   */
  ackReplaced(name: string, { replaced }: CronState): void {
    const prefix = `$JS.ACK.${this.stream.name}.${cronConsumer(this.service, name)}`;
    for (let sequence = replaced.upTo; sequence > replaced.after; sequence--) {
      this.broker.signal(`${prefix}.1.${sequence}.0.0.0`);
    }
  }

  /** Returns false if another instance has changed the record since `seen` was read. */
  writeRecord(name: string, record: ScheduleRecord, seen: CronState): Promise<boolean> {
    const { expression, timeZone, missed, since, lastUsedAt } = record;
    const value = { v: 1, expression, timeZone, missed, since, lastUsedAt };
    return this.replace(scheduleSubject(this.service, name), value, seen.record?.sequence);
  }

  /** Returns false if another instance has published a tick since `seen` was read. */
  publishTick(name: string, dueAt: number, seen: CronState): Promise<boolean> {
    const tick: CronTick = { name, dueAt: new Date(dueAt).toISOString() };
    return this.replace(tickSubject(this.service, name), tick, seen.lastTick?.sequence, `${name}:${tick.dueAt}`);
  }

  private async replace(subject: string, value: object, sequence = 0, id?: string): Promise<boolean> {
    const headers = expectSubjectSequence(sequence);
    if (id) headers.set(MESSAGE_ID, id);
    try {
      return !(await this.broker.publish(subject, Buffer.from(JSON.stringify(value)), headers)).duplicate;
    } catch (error) {
      if (failedWith(error, ...LOST_RACE)) return false;
      throw error;
    }
  }
}

/** A message that the library did not write, such as an operator's, counts as due when it was stored. */
function dueAtOf(message: StoredMessage): number {
  const tick = shape.parse<CronTick>(text.decode(message.data), TICK);
  return tick ? Date.parse(tick.dueAt) : storedAtOf(message);
}

function replacedTicks({ settledUpTo, config }: ConsumerState, tick: StoredMessage | undefined): CronState['replaced'] {
  const expected = Number(tick?.headers.get(EXPECTED_SUBJECT_SEQUENCE));
  const upTo = tick && expected < tick.sequence ? expected : 0;
  return { after: Math.max(settledUpTo, (config.opt_start_seq ?? 1) - 1, upTo - MAX_REPLACED), upTo };
}

/** `lag` is not used, because it can still be 0 just after a publish was acked. */
function hasSettled({ unsettled, deliveredUpTo, config }: ConsumerState, sequence: number): boolean {
  return unsettled === 0 && (deliveredUpTo >= sequence || (config.opt_start_seq ?? 0) > sequence);
}
