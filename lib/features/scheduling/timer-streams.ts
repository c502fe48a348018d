import { ApiCode, type Broker, type NewStream, type StreamState, unless } from '../../broker/broker.js';
import type { Context } from '../../core/context.js';
import { ControlStore } from '../../core/storage/control-store.js';
import { carrierFilter, markerSubject } from '../../core/topology/names.js';
import type { TimerStatus } from './status.js';

/** The streams in which the service's timers can wait: those that it declares or reads, if they allow schedules. */
export class TimerStreams {
  private readonly known = new Set<string>();
  private hasHandlers = false;

  constructor(private readonly context: Context) {
    for (const config of context.settings.streams) this.add(config);
  }

  addStreamOfHandler(config: NewStream): void {
    this.hasHandlers = true;
    this.add(config);
  }

  /** Returns those that this process knows without a request. */
  get own(): string[] {
    return [...this.known].sort();
  }

  /**
   * A process with no handlers, such as the CLI, adds the streams in the service's records. Those may not allow
   * schedules.
   */
  async find(): Promise<string[]> {
    const records = this.hasHandlers ? [] : await new ControlStore(this.context).allConsumers();
    return [...new Set([...this.known, ...records.map(({ stream }) => stream)])].sort();
  }

  /**
   * Leaves out a stream that is gone, allows no schedules, or that this NATS user may not inspect. Returns `undefined`
   * if none is left.
   */
  async count(names: readonly string[]): Promise<TimerStatus | undefined> {
    const counts = await Promise.all(names.map((name) => unless([ApiCode.streamNotFound], this.countIn(name))));
    const streams = counts.filter((count) => count !== undefined);
    return streams.length > 0
      ? { waiting: streams.reduce((sum, { waiting }) => sum + waiting, 0), streams }
      : undefined;
  }

  private async countIn(stream: string): Promise<TimerStatus['streams'][number] | undefined> {
    const { broker } = this.context;
    if (!(await broker.mayPublish(`$JS.API.STREAM.INFO.${stream}`))) return undefined;
    if (!this.known.has(stream) && !(await broker.stream(stream))?.config.allow_msg_schedules) return undefined;
    const markers = await broker.countSubjects(stream, markerSubject(stream));
    return { stream, waiting: Math.max(0, (await broker.countSubjects(stream, carrierFilter(stream))) - markers) };
  }

  private add({ name, allow_msg_schedules: allowsSchedules }: NewStream): void {
    if (allowsSchedules) this.known.add(name);
  }
}

/** Returns the most bytes that a message of the stream can have. */
export function largestIn({ config }: StreamState, { maxPayload }: Pick<Broker, 'maxPayload'>): number {
  return config.max_msg_size > 0 ? Math.min(config.max_msg_size, maxPayload) : maxPayload;
}
