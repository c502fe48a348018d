import { ConsoleLogger, Logger, type LoggerService } from '@nestjs/common';
import type { Log, LogDetails } from '../core/logging/log-entry.js';

/**
 * Writes to the application's logger. Nest has no standard way to pass fields, so each kind of logger gets its own
 * format.
 */
export function nestLog(context: string): Log {
  const logger = new Logger(context);
  const write = (level: keyof Log, text: string, details?: LogDetails): unknown => {
    const target: LoggerService | undefined = logger.localInstance;
    if (details && takesFields(target)) return logger[level](toRecord(text, details));
    const stack = details?.showsStack ? details.error?.stack : undefined;
    if (!stack) return logger[level](text);
    if (level === 'error') return logger.error(text, stack);
    // Only `error` has a parameter for a stack, and an unknown logger may expect one line for each call.
    return logger[level](target instanceof ConsoleLogger ? `${text}\n${stack}` : `${text} ${oneLine(stack)}`);
  };
  return {
    log: (text, details) => write('log', text, details),
    warn: (text, details) => write('warn', text, details),
    error: (text, details) => write('error', text, details),
  };
}

/** True for Nest's `ConsoleLogger` with `json`, and for the loggers of nestjs-pino. */
function takesFields(target: LoggerService | undefined): boolean {
  const { options, logger } = (target ?? {}) as { options?: { json?: boolean }; logger?: object };
  return target instanceof ConsoleLogger ? options?.json === true : logger?.constructor?.name === 'PinoLogger';
}

/** `msg` and `err` are pino's names. */
function toRecord(text: string, { fields, error }: LogDetails): object {
  // With no prototype, pino takes the error's type from its `name`.
  const err = error && Object.assign(Object.create(null) as object, error);
  // `toString` is for a subclass of the logger that puts the record into a string.
  return Object.defineProperty({ msg: text, ...fields, ...(err && { err }) }, 'toString', { value: () => text });
}

function oneLine(stack: string): string {
  return `[${stack.replace(/\n */g, ' | ')}]`;
}
