import type { ConsumerState, StreamState } from '../broker/broker.js';
import type { DatabaseStatus } from '../runtime/database.js';
import type { Services } from '../runtime/services.js';
import { readSources, type SourceStatus } from '../sourcing/status.js';
import type { ConsumerRecord } from '../storage/control-store.js';
import { consumersOn, locate, type Located } from './consumers.js';
import { type OrderedStatus, readOrdered } from './ordered-status.js';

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

/** @internal `own` are this process's handlers. Any other whose consumer is gone is taken to have been removed. */
export async function readStatus(services: Services, own: readonly ConsumerRecord[]): Promise<ServiceStatus> {
  const { broker, control, database, deadLetters, redrives } = services;
  const records = new Map([...(await control.allConsumers()), ...own].map((record) => [record.consumer, record]));
  const located = await Promise.all([...records.values()].map((record) => locate(services, record)));
  const present = located.filter(
    ({ consumer, states }) => states.length > 0 || own.some((each) => each.consumer === consumer),
  );
  const redriving = await consumersOn(broker, redrives.box.stream.name);
  const consumers = await Promise.all(present.map((each) => consumerStatus(services, each, redriving)));
  const letters = await broker.stream(deadLetters.box.stream.name);
  return {
    consumers: consumers.sort((a, b) => a.consumer.localeCompare(b.consumer)),
    sources: await readSources(services, await presentCopies(services)),
    deadLetters: letters?.messages ?? 0,
    problems: fullLetterProblems(letters),
    ...(await database?.status()),
  };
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
export function fullWindowProblem({ name, unsettled, config }: ConsumerState): string | undefined {
  const limit = config.max_ack_pending!;
  if (limit <= 0 || unsettled < limit) return undefined;
  return (
    `The ack window of ${name} is full: ${unsettled} message(s) are running or wait for a retry, and no new one is ` +
    'delivered. Mend what makes them fail, or raise `maxAckPending`.'
  );
}

async function consumerStatus(
  services: Services,
  { consumer, stream, kind, states }: Located,
  redriving: readonly ConsumerState[],
): Promise<ConsumerStatus> {
  const sum = (some: readonly ConsumerState[], field: 'lag' | 'unsettled'): number =>
    some.reduce((total, state) => total + state[field], 0);
  const ownRedrives = redriving.filter(({ name }) => name === consumer);
  const status: ConsumerStatus = {
    consumer,
    stream,
    lag: sum(states, 'lag'),
    unsettled: sum(states, 'unsettled'),
    redriving: sum(ownRedrives, 'lag') + sum(ownRedrives, 'unsettled'),
    paused: states.some(({ paused }) => paused),
    idle: states.some(({ lag, unsettled, isPulled, paused }) => lag > 0 && unsettled === 0 && !isPulled && !paused),
    problems: states.flatMap((state) => fullWindowProblem(state) ?? []),
  };
  if (!status.paused && ownRedrives[0]?.paused) status.problems.push('Its redrives are still paused. Resume it.');
  if (states.length === 0) status.problems.push('The consumer is gone. Create it again if it is bound; else restart.');
  if (kind !== 'ordered' || states.length === 0) return status;
  const { ordered, problems, uncopied } = await readOrdered(services, consumer, states);
  return { ...status, lag: status.lag + uncopied, problems: [...status.problems, ...problems], ordered };
}
