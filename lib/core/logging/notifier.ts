import type { DeadLetterReason, Delivery } from '../delivery/delivery.js';
import type { JetStreamErrorInfo } from './hooks.js';
import type { Settings } from '../config/settings.js';
import { currentContext, runInCleanContext } from '../../util/async-context.js';
import type { Clock } from '../../util/clock.js';
import { messageOf, toError } from '../../util/error-text.js';
import { type Log, type LogDetails, logField, loggedError, logText, withCode } from './log-entry.js';
import { LogLimiter } from './log-limiter.js';

/** The events of `JetStreamServer.on`. A listener is never awaited. If it throws, the error goes to `onError`. */
export type JetStreamEvents = {
  /** The connection was lost. */
  disconnect: () => unknown;
  /** The connection was restored. */
  reconnect: () => unknown;
  /** An error happened outside handlers. `onError` gets the same errors. */
  error: (error: Error, info: JetStreamErrorInfo) => unknown;
  /** A consumer stopped delivering, and is being recovered. */
  consumerInterrupted: (event: { consumer: string; error: Error }) => unknown;
  /** An interrupted consumer delivers again. */
  consumerResumed: (event: { consumer: string }) => unknown;
  /** A handler's circuit breaker opened in this process. `error` is the failure that opened it. */
  circuitOpened: (event: { consumer: string; error: Error }) => unknown;
  /** A handler's circuit breaker closed in this process, because a message succeeded. */
  circuitClosed: (event: { consumer: string }) => unknown;
  /** This process stored a dead letter. */
  deadLetter: (event: {
    consumer: string;
    subject: string;
    sequence: number;
    reason: DeadLetterReason;
    error: Error;
  }) => unknown;
};

export type { Log };

type Topic = 'retry' | 'dead letter' | 'timeout' | `${JetStreamErrorInfo['source']} error`;

/** @internal A log line that is rate-limited, because it can come in floods. */
export interface LimitedLine {
  readonly topic: Topic;
  readonly level: 'warn' | 'error';
  /** The line's text. The error's message is appended to it. */
  readonly text: string;
  readonly error?: Error;
  readonly fields: LogDetails['fields'];
}

/** @internal Makes all calls to users' hooks, listeners and loggers. Their errors never reach the calling code. */
export class Notifier {
  private readonly listeners = new Map<keyof JetStreamEvents, ((...args: never[]) => unknown)[]>();
  private readonly limiter: LogLimiter<Topic>;
  /** The warnings that were logged during `withoutRepeatedWarnings`, and how many such calls are running. */
  private readonly warned = new Set<string>();
  private repeatableWork = 0;

  constructor(
    private readonly logger: Log,
    clock: Clock,
    private readonly hooks: Pick<Settings, 'onError'>,
  ) {
    this.limiter = new LogLimiter(clock, (topic, leftOut, last) => {
      const level = topic === 'retry' || topic === 'timeout' ? 'warn' : 'error';
      const text = `${leftOut} more ${topic} line(s) were left out of the log. The last of them: ${last}`;
      // The count covers many messages, so it must not carry the correlation id of one of them.
      runInCleanContext(() => this.log(level, text, { fields: { topic, leftOut } }));
    });
  }

  on<Event extends keyof JetStreamEvents>(event: Event, listener: JetStreamEvents[Event]): void {
    this.listeners.set(event, [...(this.listeners.get(event) ?? []), listener]);
  }

  emit<Event extends keyof JetStreamEvents>(event: Event, ...args: Parameters<JetStreamEvents[Event]>): void {
    for (const listener of this.listeners.get(event) ?? []) {
      isolate(
        () => listener(...(args as never[])),
        (error) => {
          if (event === 'error') {
            this.logLimited({
              topic: 'hook error',
              level: 'error',
              text: "A listener for 'error' failed",
              error,
              fields: {},
            });
          } else this.report(error, { source: 'hook' });
        },
      );
    }
  }

  report(error: Error, info: JetStreamErrorInfo): void {
    const text = `${info.source}${info.consumer ? ` (${info.consumer})` : ''}`;
    const line: LimitedLine = { topic: `${info.source} error`, level: 'error', text, error, fields: { ...info } };
    const { onError } = this.hooks;
    if (onError) {
      isolate(
        () => onError(error, info),
        (failure) => this.logLimited({ ...line, text: `onError failed (${logField(messageOf(failure))}) on ${text}` }),
      );
    } else this.logLimited(line);
    this.emit('error', error, info);
  }

  /** Returns a function that reports errors about one message. */
  reporter(source: JetStreamErrorInfo['source']): (error: Error, delivery: Delivery) => void {
    return (error, { consumer, subject, sequence }) => this.report(error, { source, consumer, subject, sequence });
  }

  /** Runs one try of some work, and leaves out the plain warnings that an earlier try has logged. */
  async withoutRepeatedWarnings(work: () => Promise<void>): Promise<void> {
    this.repeatableWork++;
    try {
      await work();
    } finally {
      this.repeatableWork--;
    }
  }

  log(level: keyof Log, message: string, details?: LogDetails): void {
    if (this.repeatableWork > 0 && level === 'warn' && !details) {
      if (this.warned.has(message)) return;
      this.warned.add(message);
    }
    const text = logText(message);
    isolate(
      () => (details ? this.logger[level](text, details) : this.logger[level](text)),
      (error) => process.emitWarning(`The logger failed (${logField(messageOf(error))}) on: ${text}`),
    );
  }

  /** Logs the line, or only counts it if there were too many similar lines. */
  logLimited({ topic, level, text, error: thrown, fields }: LimitedLine): void {
    const error = thrown && loggedError(thrown);
    const line = error ? `${text}: ${withCode(error)}` : text;
    const scope = `${fields.consumer} ${fields.reason} ${error?.name} ${error?.code}`;
    const verdict = this.limiter.admit(topic, scope, error?.message ?? '', line);
    if (verdict === 'left out') return;
    const bounded = Object.entries(fields).map(
      ([name, value]) => [name, typeof value === 'string' ? logField(value) : value] as const,
    );
    this.log(level, line, { fields: Object.fromEntries(bounded), error, showsStack: verdict === 'with stack' });
  }

  /** Calls the user's hook instead of logging the line. If the hook fails, the line is still logged. */
  logUnlessHooked(line: LimitedLine, hook: (() => unknown) | undefined): void {
    if (!hook) return this.logLimited(line);
    isolate(hook, (failure) => {
      this.logLimited(line);
      this.report(failure, { source: 'hook' });
    });
  }

  /** Logs the counts of the lines that were left out until now. */
  flush(): void {
    this.limiter.flush();
  }
}

function isolate(call: () => unknown, failed: (error: Error) => void): void {
  // The executor runs the call at once, and a throw and a rejection both end up in `catch`.
  // The call gets a copy of the async context, so that its `enterWith` does not reach the transport.
  new Promise((resolve) => resolve(currentContext().runInAsyncScope(call))).catch((error: unknown) =>
    failed(toError(error)),
  );
}
