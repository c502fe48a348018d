/**
 * What the page and the server say to each other. Both are in one package, so it is not a public API.
 *
 * A route is at `<the page's path>/api/<name>`. Its parameters are in the query string, for a change too, so that no body
 * parser or pipe of the application takes part. Times are in ISO 8601.
 */
import type { DeadLetterGroups } from '../admin/groups/types.js';
import type { ResetResult } from '../admin/reset.js';
import type { RetryPage } from '../admin/retries/types.js';
import type { ServiceStatus } from '../admin/status.js';
import type { TimerPage } from '../admin/timers.js';
import type { TracePage } from '../admin/trace/types.js';
import type { DeadLetter } from '../features/dead-letters/dead-letter.js';

/** The page sends this header with each request. Another site cannot add it without a CORS preflight. */
export const PAGE_HEADER = 'x-jetstream-dashboard';

/** A value after JSON has carried it. */
export type Json<T> = T extends Date ? string : T extends object ? { [Key in keyof T]: Json<T[Key]> } : T;

export interface Session {
  /** The services that the page may show. The module shows only its application's. */
  services: string[];
  readOnly: boolean;
}

export interface StatusReading {
  /** When the status was read, by the clock of the process that serves the page. */
  at: Date;
  status: ServiceStatus;
  /** The parked keys that `redact` has changed, as they are shown. They cannot be used in a filter. */
  redactedKeys: string[];
}

export interface LetterRow extends Omit<DeadLetter, 'data' | 'headers' | 'error'> {
  error: { name: string; message: string };
  /** The payload's size in bytes. */
  size: number;
}

export interface LetterDetail extends Omit<DeadLetter, 'data' | 'headers'> {
  headers: [name: string, value: string][];
  size: number;
  payload: {
    /** `json` is indented, `binary` is in hex, and `hidden` has no text. */
    format: 'json' | 'text' | 'binary' | 'hidden';
    text: string;
    /** True if `text` is only the start of the payload. */
    isCut: boolean;
  };
}

export interface OfService {
  service: string;
}

export interface LetterFilter {
  consumer?: string;
  group?: string;
  key?: string;
  subject?: string;
  reason?: string;
  since?: string;
  until?: string;
}

/** One dead letter by its `id`, or all that match the filter. With no `consumer`, it covers every handler. */
export interface LetterChange extends OfService, LetterFilter {
  id?: string;
  dryRun?: boolean;
}

/** A consumer, or the sources of a stream. */
export type PauseTarget = OfService & ({ consumer: string } | { stream: string; origin?: string; domain?: string });

/** The GET routes. */
export interface Reads {
  session: { query: object; answer: Session };
  status: { query: OfService; answer: StatusReading };
  /** It answers within about two seconds. The page asks again while `unread` is above 0. */
  groups: { query: OfService & LetterFilter; answer: DeadLetterGroups };
  /** At most 50 dead letters. */
  letters: {
    query: OfService & LetterFilter & { after?: string };
    answer: { letters: LetterRow[]; next: string | null };
  };
  letter: { query: OfService & { id: string }; answer: LetterDetail };
  retries: { query: OfService & { consumer?: string; after?: string }; answer: RetryPage };
  timers: { query: OfService & { subject?: string; timer?: string; after?: string }; answer: TimerPage };
  trace: { query: { subject: string; after?: string }; answer: TracePage };
}

/** The POST routes that answer at once. A read-only dashboard refuses them, with `dryRun` too. */
export interface Changes {
  pause: { query: PauseTarget; answer: object };
  resume: { query: PauseTarget; answer: object };
  retry: { query: OfService & { consumer: string; sequence: number }; answer: { retried: boolean } };
  reset: {
    query: OfService & {
      consumer: string;
      sequence?: number;
      time?: string;
      reprocess?: boolean;
      force?: boolean;
      dryRun?: boolean;
    };
    answer: ResetResult;
  };
}

/** The POST routes that take a `LetterChange`, and answer with lines of `Progress`. Closing the request stops the work. */
export type LongChange = 'redrive' | 'discard';

/** One line of JSON, sent about twice a second. The last line has `isDone` or `error`. */
export interface Progress {
  count: number;
  isDone?: true;
  /** With `isDone` of a dry run: the `until` with which the real change leaves out dead letters that came later. */
  until?: string;
  error?: Refusal;
}

/** The body of a response with a status of 400 or above is `{ error: Refusal }`, unless a guard or a proxy wrote it. */
export interface Refusal {
  /** A `JetStreamAdminErrorCode`, `invalid`, `read-only`, `cross-site`, `busy`, `denied`, `unavailable` or `failed`. */
  code: string;
  message: string;
}
