import { failedWith } from '../broker/broker.js';
import { JetStreamAdminError, type JetStreamAdminErrorCode, JetStreamConfigurationError } from '../core/errors.js';
import { messageOf } from '../util/error-text.js';
import type { Redactor } from './redaction/redactor.js';

const STATUS = {
  invalid: 400,
  'read-only': 403,
  'cross-site': 403,
  'not-found': 404,
  'needs-force': 409,
  unsupported: 409,
  corrupt: 422,
  busy: 429,
  failed: 500,
  // It is not a 403, which would say that the operator lacks the permission.
  denied: 502,
  unavailable: 503,
} as const satisfies Record<JetStreamAdminErrorCode, number> & Record<string, number>;

type RefusalCode = keyof typeof STATUS;
type CodedRefusal = { code: RefusalCode; message: string };

/** The dashboard's own refusal. Its message quotes nothing but the request, so it is not redacted. */
export class Refused extends Error {
  constructor(
    readonly code: RefusalCode,
    message: string,
  ) {
    super(message);
  }
}

/** `JetStreamAdmin` starts the message about a wrong argument with the method's name. */
const WRONG_ARGUMENT = /^[a-z]\w+: /;

export function statusOf(code: RefusalCode): number {
  return STATUS[code];
}

/** Returns what the page is told about an error. */
export async function shownRefusal(redactor: Redactor, error: unknown): Promise<CodedRefusal> {
  const { code, message } = toRefusal(error);
  return { code, message: error instanceof Refused ? message : await redactor.text(message) };
}

function toRefusal(error: unknown): CodedRefusal {
  const message = messageOf(error);
  if (error instanceof Refused || error instanceof JetStreamAdminError) return { code: error.code, message };
  if (error instanceof TypeError && WRONG_ARGUMENT.test(message)) {
    return { code: 'invalid', message: message.replace(WRONG_ARGUMENT, '') };
  }
  const cause = error instanceof JetStreamConfigurationError ? error.cause : error;
  if (failedWith(cause, 'unavailable', 'no-responders', 'closed')) return { code: 'unavailable', message };
  return { code: failedWith(cause, 'denied') ? 'denied' : 'failed', message };
}

export function noSuchLetter(id: string): Refused {
  return new Refused('not-found', `There is no dead letter ${id}. It may have been redriven or discarded.`);
}
