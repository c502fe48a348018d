import { JetStreamAdminError, type JetStreamAdminErrorCode, JetStreamConfigurationError } from '../core/errors.js';
import { ApiCode, BrokerError, failedWith } from '../broker/broker.js';
import { messageOf } from '../util/error-text.js';

/**
 * The exit codes, which scripts depend on and docs/cli.md lists. 130 and 141 are what shells use for SIGINT and
 * SIGPIPE.
 */
export const Exit = {
  ok: 0,
  failed: 1,
  usage: 2,
  cannotConnect: 3,
  notFound: 4,
  refused: 5,
  declined: 6,
  problems: 7,
  interrupted: 130,
  closedPipe: 141,
} as const;

export type ExitCode = (typeof Exit)[keyof typeof Exit];

const ADMIN_EXITS: Record<JetStreamAdminErrorCode, ExitCode> = {
  'not-found': Exit.notFound,
  'needs-force': Exit.refused,
  unsupported: Exit.refused,
  corrupt: Exit.failed,
};

const ELSEWHERE = 'If JetStream is in another domain or account, check --js-domain or --js-api-prefix.';
const OTHER_INBOX = 'If its permissions have another inbox, give that with --inbox-prefix.';

/** An error that ends the command with `exitCode`. */
export class CliError extends Error {
  constructor(
    readonly exitCode: ExitCode,
    message: string,
  ) {
    super(message);
  }
}

/** A failure of the application's own code, whose message can have several lines. */
export class LoadError extends CliError {
  constructor(message: string) {
    super(Exit.failed, message);
  }
}

export function usage(message: string): never {
  throw new CliError(Exit.usage, message);
}

/** Converts any error to one with an exit code. In its message, the library's option names become flags. */
export function toCliError(error: unknown): CliError {
  if (error instanceof CliError) return error;
  const message = messageOf(error).replace(/permission to subscribe to _INBOX\.\S+$/, `$&. ${OTHER_INBOX}`);
  if (error instanceof JetStreamAdminError) {
    return new CliError(ADMIN_EXITS[error.code], message.replace('`force`', '--force'));
  }
  if (error instanceof JetStreamConfigurationError) {
    return new CliError(error.cause instanceof BrokerError ? toCliError(error.cause).exitCode : Exit.refused, message);
  }
  if (failedWith(error, 'no-responders')) {
    return new CliError(Exit.cannotConnect, `JetStream seems to be off, or not ready: ${message}. ${ELSEWHERE}`);
  }
  if (failedWith(error, ApiCode.notEnabledForAccount)) return new CliError(Exit.refused, `${message}. ${ELSEWHERE}`);
  if (failedWith(error, 'unavailable', 'closed')) return new CliError(Exit.cannotConnect, message);
  return new CliError(failedWith(error, 'denied', 'refused') ? Exit.refused : Exit.failed, message);
}
