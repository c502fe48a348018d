import { type Described, describeWithCauses } from '../../util/error-text.js';
import { clip, printable, withoutPasswords } from '../../util/text.js';

const MAX_LINE = 4000;
const MAX_MESSAGE = 1000;
const MAX_FIELD = 256;
const MAX_STACK = 6000;
const MAX_FRAMES = 12;
const MAX_FRAMES_OF_CAUSE = 5;

/** The fields of an error that are logged. The others are left out, because they can hold credentials. */
export interface LoggedError {
  readonly name: string;
  readonly message: string;
  readonly code?: string | number;
  /** The stack of the error, followed by the stacks of its causes. */
  readonly stack: string;
}

/** The structured data of a log line. */
export interface LogDetails {
  readonly fields: Readonly<Record<string, string | number | undefined>>;
  readonly error?: LoggedError | undefined;
  /**
   * False if similar lines have already shown the stack. A plain-text logger then leaves it out, because it is long.
   */
  readonly showsStack?: boolean;
}

/** The destination of log lines. A logger may ignore the details. */
export type Log = Record<'log' | 'warn' | 'error', (text: string, details?: LogDetails) => unknown>;

/** Returns the text as one line of a bounded length, without the passwords of its URLs. */
export function logText(text: string, limit = MAX_LINE): string {
  return clip(printable(withoutPasswords(text.slice(0, 2 * limit))), limit);
}

export function logField(text: string): string {
  return logText(text, MAX_FIELD);
}

export function loggedError(error: Error): LoggedError {
  const chain = describeWithCauses(error);
  const [{ name, message, code }] = chain;
  // Every cause gets an equal share of the length, because the innermost one is often the most useful.
  const share = Math.floor(MAX_STACK / chain.length);
  const stacks = chain.map((each, index) => clip(stackOf(each, index > 0 ? MAX_FRAMES_OF_CAUSE : MAX_FRAMES), share));
  return {
    name: logField(name),
    message: logText(message, MAX_MESSAGE),
    ...(code !== undefined && { code: typeof code === 'string' ? logField(code) : code }),
    stack: stacks.join('\nCaused by: '),
  };
}

/** Returns the error's message for a line of text, with its code if the message lacks it. */
export function withCode({ message, code }: Pick<LoggedError, 'message' | 'code'>): string {
  return code === undefined || message.includes(String(code)) ? message : `${message} (code ${code})`;
}

/** The stack is rebuilt line by line, so that a message with line breaks cannot forge lines of the log. */
function stackOf({ name, message, code, stack }: Described, maxFrames: number): string {
  const frames = stack
    .replace(message, '')
    .split('\n', 1000)
    .filter((line) => line.startsWith('    at '));
  const head = `${name}: ${withCode({ message: logText(message, MAX_MESSAGE / 2), code })}`;
  return [logText(head, MAX_MESSAGE), ...frames.slice(0, maxFrames).map(logField)].join('\n');
}
