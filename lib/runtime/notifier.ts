import type { DeadLetterReason, Delivery } from '../delivery/delivery.js';
import type { JetStreamErrorInfo, JetStreamModuleOptions } from '../options.js';
import type { Clock } from '../util/clock.js';
import { toError } from '../util/error-text.js';
import { printable } from '../util/text.js';

/** The events of `JetStreamServer.on`. A listener is never awaited, and what it throws goes to `onError`. */
export type JetStreamEvents = {
  /** The connection was lost. */
  disconnect: () => unknown;
  /** The connection is back. */
  reconnect: () => unknown;
  /** Trouble outside handlers: the same as `onError` gets. */
  error: (error: Error, info: JetStreamErrorInfo) => unknown;
  /** A consumer stopped delivering, and is being recovered. */
  consumerInterrupted: (event: { consumer: string; error: Error }) => unknown;
  /** It delivers again. */
  consumerResumed: (event: { consumer: string }) => unknown;
  /** This process stored a dead letter. */
  deadLetter: (event: {
    consumer: string;
    subject: string;
    sequence: number;
    reason: DeadLetterReason;
    error: Error;
  }) => unknown;
};

/** @internal */
export type Log = Record<'log' | 'warn' | 'error', (message: string) => unknown>;

/** The same line is logged at most once in this long. */
const REPEAT_INTERVAL = 5000;
const MAX_REMEMBERED_LINES = 256;

/** @internal The one way out to users' hooks, listeners and loggers. Nothing that they do comes back. */
export class Notifier {
  private readonly listeners = new Map<keyof JetStreamEvents, ((...args: never[]) => unknown)[]>();
  private readonly loggedAt = new Map<string, number>();

  constructor(
    private readonly logger: Log,
    private readonly clock: Clock,
    private readonly hooks: Pick<JetStreamModuleOptions, 'onError' | 'logging'>,
  ) {}

  on<Event extends keyof JetStreamEvents>(event: Event, listener: JetStreamEvents[Event]): void {
    this.listeners.set(event, [...(this.listeners.get(event) ?? []), listener]);
  }

  emit<Event extends keyof JetStreamEvents>(event: Event, ...args: Parameters<JetStreamEvents[Event]>): void {
    for (const listener of this.listeners.get(event) ?? []) {
      isolate(
        () => listener(...(args as never[])),
        (error) => {
          if (event === 'error') this.log('error', `A listener for 'error' failed: ${error.message}`);
          else this.report(error, { source: 'hook' });
        },
      );
    }
  }

  report(error: Error, info: JetStreamErrorInfo): void {
    const line = `${info.source}${info.consumer ? ` (${info.consumer})` : ''}: ${error.message}`;
    const { onError } = this.hooks;
    if (onError) {
      isolate(
        () => onError(error, info),
        (failure) => this.logOnce(`onError failed (${failure.message}) on ${line}`),
      );
    } else this.logOnce(line);
    this.emit('error', error, info);
  }

  /** Reports errors that concern one message. */
  reporter(source: JetStreamErrorInfo['source']): (error: Error, delivery: Delivery) => void {
    return (error, { consumer, subject, sequence }) => this.report(error, { source, consumer, subject, sequence });
  }

  log(level: keyof Log, message: string): void {
    isolate(
      () => this.logger[level](printable(message)),
      (error) => process.emitWarning(printable(`The logger failed (${error.message}) on: ${message}`)),
    );
  }

  private logOnce(line: string): void {
    const now = this.clock.now();
    if (now - (this.loggedAt.get(line) ?? -Infinity) < REPEAT_INTERVAL) return;
    if (this.loggedAt.size >= MAX_REMEMBERED_LINES) this.loggedAt.clear();
    this.loggedAt.set(line, now);
    this.log('error', line);
  }
}

function isolate(call: () => unknown, failed: (error: Error) => void): void {
  // The executor runs the call at once, and a throw and a rejection both end up in `catch`.
  new Promise((resolve) => resolve(call())).catch((error: unknown) => failed(toError(error)));
}
