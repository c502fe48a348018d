import type { NewStream, StreamState } from '../broker/broker.js';
import type { Route } from '../core/runtime/route.js';
import { carrierFilter, isOwnSubject } from '../core/topology/names.js';
import { covers, overlaps } from '../util/subject.js';
import type { MemoryServer } from './memory/memory-server.js';
import { type MemoryMessage, type MemoryStream, withDefaults } from './memory/memory-stream.js';

/** The stream that holds every subject that no other stream holds. */
const OTHER_SERVICES = 'OTHER_SERVICES';

/** Where a message is stored. */
export interface Position {
  readonly stream: string;
  readonly sequence: number;
}

/**
 * The streams that the harness makes up, because no application has declared them. A later application may declare the
 * real one. A running handler cannot move to another stream, so its stand-in then gets copies of the messages.
 */
export class StandIns {
  private readonly streams = new Set<MemoryStream>();
  /** The handlers that read `OTHER_SERVICES`. Later instances of their service read it too, to share the consumer. */
  private readonly readers: { service: string; filter: string }[] = [];
  /** The messages that are both in `OTHER_SERVICES` and in another stream, by either position. */
  private readonly pairs = new Map<string, readonly MemoryMessage[]>();

  constructor(private readonly server: MemoryServer) {}

  get otherServices(): MemoryStream {
    return this.server.streams.get(OTHER_SERVICES) ?? this.add(OTHER_SERVICES);
  }

  has(name: string): boolean {
    const stream = this.server.streams.get(name);
    return stream !== undefined && this.streams.has(stream);
  }

  /** Returns any stream's state. `OTHER_SERVICES` lists its readers' subjects, or start-up would warn that it has none. */
  stateOf(name: string): StreamState | undefined {
    const state = this.server.stateOf(name);
    if (!state || name !== OTHER_SERVICES) return state;
    const subjects = [...state.config.subjects, ...this.readers.map(({ filter }) => filter)];
    return { ...state, config: { ...state.config, subjects } };
  }

  /** Creates what the handlers expect to exist already: their streams, and the consumers that they bind. */
  supply(service: string, routes: readonly Route[]): void {
    for (const { options, pattern } of routes) if (options.stream) this.supplyNamed(options.stream, pattern.filter);
    for (const { options, pattern, consumer } of routes) {
      const { filter } = pattern;
      if (!options.stream && this.server.overlapping(filter).length === 0) this.readers.push({ service, filter });
      if (!options.bind) continue;
      const stream = options.stream ?? this.streamsFor(service, filter)[0]!;
      if (this.server.findConsumer(stream, consumer)) continue;
      this.server.createConsumer(stream, { durable_name: consumer, ack_policy: 'explicit', filter_subject: filter });
    }
  }

  /** Returns the names of the streams in which the service finds the subjects. */
  streamsFor(service: string, filter: string): string[] {
    const streams = this.server.overlapping(filter);
    const readsStandIn = this.readers.some((reader) => reader.service === service && reader.filter === filter);
    const usesStandIn = readsStandIn || (streams.length === 0 && !isOwnSubject(filter));
    return (usesStandIn ? [this.otherServices] : streams).map(({ config }) => config.name);
  }

  /** Turns a stand-in into the declared stream of its name. It keeps its messages and its consumers. */
  replace(config: NewStream): void {
    const stream = this.server.existing(config.name);
    this.streams.delete(stream);
    stream.config = withDefaults(config);
    if (stream.lastSequence === 0) this.server.sources.attach(stream);
  }

  /** Hands a declared stream its subjects, and what was published on them before it existed. */
  giveWayTo(declared: MemoryStream): void {
    const subjects = declared.config.subjects.filter((subject) => !isOwnSubject(subject));
    const isTaken = (filter: string): boolean => subjects.some((subject) => overlaps(subject, filter));
    for (const { config } of this.streams) {
      if (!config.subjects.some(isTaken)) continue;
      config.subjects = config.subjects.filter((filter) => !isTaken(filter));
      config.sources = [...(config.sources ?? []), { name: declared.config.name }];
    }
    this.copyBacklogTo(declared);
  }

  /** Passes a newly published message on to whatever reads it through a stand-in. */
  forward(message: MemoryMessage): void {
    const { sources } = this.server;
    const { stream, subject, data, headers } = message;
    if (stream === OTHER_SERVICES) return sources.spreadFromAbsent(message);
    if (isOwnSubject(subject) || !this.readers.some(({ filter }) => covers(filter, subject))) return;
    const copy = this.otherServices.append(subject, data, headers);
    this.pair(message, copy);
    sources.spread(copy);
  }

  /** Returns a message and its copy, or nothing if it is stored only once. */
  pairAt(position: Position): readonly MemoryMessage[] {
    return this.pairs.get(keyOf(position)) ?? [];
  }

  private supplyNamed(name: string, filter: string): void {
    const stream = this.server.streams.get(name) ?? this.add(name);
    if (!this.streams.has(stream)) return;
    const { config } = stream;
    // If a declared stream holds the subject, the named stream can only be a copy of it.
    const origin = this.server.overlapping(filter).find((each) => !this.streams.has(each))?.config.name;
    if (origin) {
      config.sources = [...(config.sources ?? []).filter((source) => source.name !== origin), { name: origin }];
    } else if (!config.subjects.includes(filter)) {
      config.subjects.push(filter);
      this.copyBacklogTo(stream);
    }
  }

  private copyBacklogTo(stream: MemoryStream): void {
    for (const message of this.server.streams.get(OTHER_SERVICES)?.all() ?? []) {
      const belongs = stream.config.subjects.some((subject) => covers(subject, message.subject));
      if (belongs && this.pairAt(message).length === 0) this.pair(message, stream.adopt(message));
    }
  }

  private pair(...messages: MemoryMessage[]): void {
    for (const message of messages) this.pairs.set(keyOf(message), messages);
  }

  /** The real stream's configuration is unknown, so a stand-in allows both schedules and TTLs. */
  private add(name: string): MemoryStream {
    const subjects = [carrierFilter(name)];
    const stream = this.server.addStream({ name, subjects, allow_msg_schedules: true, allow_msg_ttl: true });
    this.streams.add(stream);
    return stream;
  }
}

export function isSamePosition(a: Position, b: Position): boolean {
  return a.stream === b.stream && a.sequence === b.sequence;
}

function keyOf({ stream, sequence }: Position): string {
  return `${stream} ${sequence}`;
}
