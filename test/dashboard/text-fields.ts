/**
 * The type check fails here when an answer gets a field that can hold text, until the field is listed. Redaction passes
 * on what it does not know, so a field with a user's text must be added to `lib/dashboard/redaction/` first.
 */
import type { Changes, Progress, Reads } from '../../lib/dashboard/protocol';

type TextPaths<T, At extends string> = unknown extends T
  ? At
  : T extends Date
    ? never
    : T extends readonly (infer Item)[]
      ? TextPaths<Item, At>
      : T extends object
        ? { [Key in keyof T & string]-?: TextPaths<T[Key], `${At}.${string extends Key ? '*' : Key}`> }[keyof T &
            string]
        : string extends T
          ? At
          : never;

type Answers = { [Route in keyof (Reads & Changes)]: (Reads & Changes)[Route]['answer'] } & { progress: Progress };
type Texts = { [Route in keyof Answers]: TextPaths<Answers[Route], Route> }[keyof Answers];

type StoredError = `error.${'stack' | `${'' | 'causes.'}${'name' | 'message' | 'code'}`}`;
type Status = 'status.status';

/** These pass through `redact`. */
type Redacted =
  | 'status.redactedKeys'
  | `${Status}.${'sqlError' | `${'' | 'consumers.' | 'sources.'}problems`}`
  | `${Status}.outbox.failing.${'id' | 'subject' | 'key' | 'error'}`
  | `${Status}.consumers.ordered.${'hotKeys.key' | 'parkedKeys.key' | 'parkedKeys.error'}`
  | `${Status}.consumers.${'groups.hotKeys.key' | 'groups.backlogs.key' | 'circuitBreaker.lastError'}`
  | `groups.groups.${'pattern' | 'error.name' | 'error.message'}`
  | `letters.letters.${'subject' | 'key' | 'error.name' | 'error.message'}`
  | `letter.${'subject' | 'key' | 'headers' | 'payload.text' | StoredError}`
  | `retries.retries.${'subject' | StoredError}`
  | `timers.timers.${'subject' | 'id' | 'timer'}`
  | `trace.${'notes' | `messages.${'subject' | 'id' | 'timer' | `handlers.${'key' | StoredError}`}`}`
  | 'progress.error.message';

/** These are names from code and configuration, or the library's own ids, positions and fixed sentences. */
type Shown =
  | `${string}.${'service' | 'consumer' | 'stream' | 'next'}`
  | 'session.services'
  | `${Status}.sources.${'origin' | 'domain' | 'filters'}`
  | `${Status}.outbox.failing.row`
  | `${Status}.consumers.${'ordered' | 'groups'}.partitions.owner`
  | `${Status}.consumers.handler.${'name' | 'subject' | 'options.*'}`
  | `${Status}.consumers.cron.${'name' | 'expression' | 'timeZone'}`
  | `${'groups.groups' | 'letters.letters' | 'letter'}.id`
  | 'retries.unlisted'
  | `trace.messages.handlers.${'handler' | 'detail' | 'deadLetter'}`
  | `progress.${'until' | 'error.code'}`;

type None<Paths extends never> = Paths;

export type UnlistedFields = None<Exclude<Texts, Redacted | Shown>>;
export type RemovedFields = None<Exclude<Redacted, Texts>>;
