import type { ConsumerState, StreamState } from '../broker/broker.js';
import type { DatabaseStatus } from '../features/sql/database-status.js';
import type { Services } from '../core/runtime/services.js';
import { readSources, type SourceStatus } from '../features/sourcing/status.js';
import type { ConsumerRecord } from '../core/storage/control-store.js';
import { type Duration, toMillis } from '../util/duration.js';
import { consumersOn, locate, type Located } from './consumers.js';
import { type OrderedStatus, readOrdered } from '../features/ordering/status.js';
import { DEFAULT_STALL_AFTER, isWindowFull, relayStall, Stalls } from '../core/progress/stalls.js';
import { WaitingMessages } from '../core/progress/waiting.js';

/** What `JetStreamAdmin.status()` gives. It has `inbox` and `outbox` where `JetStreamSqlModule` is registered. */
export interface ServiceStatus extends Partial<DatabaseStatus> {
  /** One for each handler, whether or not it runs in this process. */
  consumers: ConsumerStatus[];
  /** One for each source or mirror of the service's declared streams. */
  sources: SourceStatus[];
  /** The messages in the dead-letter stream. A letter over `max_payload` is several; parked keys' letters are none. */
  deadLetters: number;
  /** What is wrong with the service as a whole, each with its fix. */
  problems: string[];
}

/** The state of one handler's consumer. */
export interface ConsumerStatus {
  /** The consumer's name. */
  consumer: string;
  /** The user's stream that it reads. */
  stream: string;
  /** Messages that have not been delivered yet. */
  lag: number;
  /** Messages that were delivered and are not settled: running, queued, or waiting for a retry. */
  unsettled: number;
  /** When the oldest of all those was stored. It is `null` if there is none, or if this NATS user may not read it. */
  oldestAt: Date | null;
  /** Redriven letters that are not finished. */
  redriving: number;
  /** An operator has paused it. */
  paused: boolean;
  /** Messages wait, and no worker has any or asks for any: none runs, or a rate limit or `maxBacklog` holds them back. */
  idle: boolean;
  /** What keeps messages from flowing, each with its fix. */
  problems: string[];
  /** Only for an ordered handler. */
  ordered?: OrderedStatus;
}

/** Options of `JetStreamAdmin.status()`. */
export interface StatusOptions {
  /** Work that waits is stalled when none of it was settled for this long. Default `'30s'`. */
  stallAfter?: Duration | undefined;
}

/** @internal */
export class StatusReader {
  private readonly messages: WaitingMessages;
  private readonly stalls: Stalls;

  constructor(private readonly services: Services) {
    this.messages = new WaitingMessages(services.broker);
    this.stalls = new Stalls(services, this.messages);
  }

  /** `own` are this process's handlers. Any other whose consumer is gone is taken to have been removed. */
  async read(own: readonly ConsumerRecord[], options: StatusOptions = {}): Promise<ServiceStatus> {
    const { services } = this;
    const { broker, control, database, deadLetters, redrives } = services;
    const stallAfter = toMillis(options.stallAfter ?? DEFAULT_STALL_AFTER);
    const records = new Map([...(await control.allConsumers()), ...own].map((record) => [record.consumer, record]));
    const located = await Promise.all([...records.values()].map((record) => locate(services, record)));
    const present = located.filter(
      ({ consumer, states }) => states.length > 0 || own.some((each) => each.consumer === consumer),
    );
    const redriving = await consumersOn(broker, redrives.box.stream.name);
    const consumers = await Promise.all(present.map((each) => this.consumerStatus(each, redriving, stallAfter)));
    const letters = await broker.stream(deadLetters.box.stream.name);
    return {
      consumers: consumers.sort((a, b) => a.consumer.localeCompare(b.consumer)),
      sources: await readSources(services, await presentCopies(services), stallAfter),
      deadLetters: letters?.messages ?? 0,
      problems: [...fullLetterProblems(letters), ...(await relayStall(services, stallAfter))],
      ...(await database?.status()),
    };
  }

  private async consumerStatus(
    located: Located,
    redriving: readonly ConsumerState[],
    stallAfter: number,
  ): Promise<ConsumerStatus> {
    const { consumer, stream, kind, states } = located;
    const sum = (some: readonly ConsumerState[], field: 'lag' | 'unsettled'): number =>
      some.reduce((total, state) => total + state[field], 0);
    const ownRedrives = redriving.filter(({ name }) => name === consumer);
    const paused = states.some((state) => state.paused);
    const problems = [
      ...(await this.stalls.find(located, stallAfter, ownRedrives)),
      ...states.flatMap((state) => fullWindowProblem(state) ?? []),
    ];
    if (!paused && ownRedrives[0]?.paused) problems.push('Its redrives are still paused. Resume it.');
    if (states.length === 0) problems.push('The consumer is gone. Create it again if it is bound; else restart.');
    const isOrdered = kind === 'ordered' && states.length > 0;
    const copy = isOrdered ? await readOrdered(this.services, consumer, states, stallAfter) : undefined;
    const oldest = (await this.messages.oldest(states)) ?? copy?.uncopiedSince;
    return {
      consumer,
      stream,
      lag: sum(states, 'lag') + (copy?.uncopied ?? 0),
      unsettled: sum(states, 'unsettled'),
      oldestAt: oldest === undefined ? null : new Date(oldest),
      redriving: sum(ownRedrives, 'lag') + sum(ownRedrives, 'unsettled'),
      paused,
      idle: states.some((state) => state.lag > 0 && state.unsettled === 0 && !state.isPulled && !state.paused),
      problems: [...problems, ...(copy?.problems ?? [])],
      ...(copy && { ordered: copy.ordered }),
    };
  }
}

/** A copy that is gone, and that this process does not declare, is taken to have been retired. */
async function presentCopies({ broker, control, settings }: Services): Promise<string[]> {
  const copies: string[] = [];
  for (const name of await control.allCopies()) {
    if (settings.streams.some((each) => each.name === name) || (await broker.stream(name))) copies.push(name);
  }
  return copies;
}

/** @internal */
export function fullLetterProblems(letters: StreamState | undefined): string[] {
  if (!letters) return [];
  const { messages, bytes, config } = letters;
  // Full for a letter of the usual size.
  const isFull =
    (config.max_msgs > 0 && messages >= config.max_msgs) ||
    (config.max_bytes > 0 && bytes + bytes / messages > config.max_bytes);
  const fix = 'Redrive or discard some, or raise the limits in `deadLetters`.';
  return isFull ? [`The dead letters are at their limit, so messages that fail stay unsettled. ${fix}`] : [];
}

/** @internal */
export function fullWindowProblem(state: ConsumerState): string | undefined {
  if (!isWindowFull(state)) return undefined;
  const { name, unsettled } = state;
  return (
    `The ack window of ${name} is full: ${unsettled} message(s) are running or wait for a retry, and no new one is ` +
    'delivered. Mend what makes them fail, or raise `maxAckPending`.'
  );
}
