import { toError } from '../../util/error-text.js';
import { withoutPasswords } from '../../util/text.js';
import { fieldOf } from '../../util/thrown-value.js';

/** The SQLSTATEs that the transport acts on. */
export const SqlState = {
  activeTransaction: '25001',
  readOnly: '25006',
  noTransaction: '25P01',
  aborted: '25P02',
  serializationFailure: '40001',
  deadlock: '40P01',
  lockTimeout: '55P03',
} as const;

const MAX_CAUSES = 5;
/** `P2034` is Prisma's code for both a serialization failure and a deadlock. */
const CONFLICTS: unknown[] = [SqlState.serializationFailure, SqlState.deadlock, 'P2034'];

/**
 * Returns PostgreSQL's error from inside one of Prisma's, and any other value unchanged. Prisma has its own `code`, and
 * keeps the SQLSTATE in `originalCode`.
 */
function unwrapPrisma(thrown: unknown): unknown {
  const details = fieldOf(fieldOf(fieldOf(thrown, 'meta'), 'driverAdapterError') ?? thrown, 'cause');
  const [code, message] = [fieldOf(details, 'originalCode'), fieldOf(details, 'originalMessage')];
  return typeof code === 'string' && typeof message === 'string' ? Object.assign(new Error(message), { code }) : thrown;
}

/**
 * Returns the driver's own error. Clients wrap it, and some put the statement's parameters, and so payloads, into their
 * message.
 */
function innermost(thrown: unknown): { name: string; message: string; code: unknown } {
  let error = toError(unwrapPrisma(thrown));
  for (let depth = 0; depth < MAX_CAUSES && fieldOf(error, 'cause') && !('code' in error); depth++) {
    error = toError(unwrapPrisma(fieldOf(error, 'cause')));
  }
  return { name: error.name, message: error.message, code: fieldOf(error, 'code') };
}

/** Returns the driver's message, without the passwords of its URLs. */
export function reasonOf(thrown: unknown): string {
  const { message, code, name } = innermost(thrown);
  // A refused connection to a name with several addresses has no message.
  return withoutPasswords(message || (typeof code === 'string' ? code : name)).replace(/\.$/, '');
}

/**
 * Checks the SQLSTATE of an error from the transport's own statements. The message is searched too, because Prisma
 * without a driver adapter puts the SQLSTATE there.
 */
export function hasState(thrown: unknown, state: string): boolean {
  const { code, message } = innermost(thrown);
  return code === state || message.includes(state);
}

/**
 * Returns true if PostgreSQL rolled the transaction back because of another one, so that running it again can succeed.
 * Messages are not searched, because a handler's own error may be about "order 40001".
 */
export function isConflict(thrown: unknown): boolean {
  for (let error = thrown, depth = 0; error && depth <= MAX_CAUSES; error = fieldOf(error, 'cause'), depth++) {
    if (CONFLICTS.includes(fieldOf(unwrapPrisma(error), 'code'))) return true;
  }
  return false;
}
