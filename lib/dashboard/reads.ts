import { systemClock } from '../util/clock.js';
import { Capacity } from './capacity.js';
import type { Reads, StatusReading } from './protocol.js';
import { exactText, LETTER_FILTER, letterId, name, parseQuery, service, subject, trimmed } from './query.js';
import { redactGroup, redactLetter, redactRetry, redactRow, redactTimer, redactTraced } from './redaction/messages.js';
import type { Redactor } from './redaction/redactor.js';
import { redactStatus } from './redaction/status.js';
import { noSuchLetter } from './refusal.js';
import type { Scope, Service } from './scope.js';

const MAX_READS = 32;
const LETTERS_ON_PAGE = 50;
/** How long a search of the dead letters runs before it answers with what it has. */
const SEARCH_TIME = 1500;

export type ReadRoutes = { [Name in keyof Reads]: (query: URLSearchParams) => Promise<Reads[Name]['answer']> };

/** The GET routes. Each answer has been redacted. */
export function readRoutes(
  scope: Scope,
  redactor: Redactor,
  readOnly: boolean,
  statusReads: Map<string, Promise<StatusReading>>,
): ReadRoutes {
  const capacity = new Capacity(MAX_READS, 'reads');
  const read = <T>(name: string, work: (service: Service) => Promise<T>): Promise<T> =>
    capacity.run(async () => work(await scope.find(name)));
  const each = <T, Shown>(items: T[], redact: (redactor: Redactor, item: T) => Promise<Shown>): Promise<Shown[]> =>
    Promise.all(items.map((item) => redact(redactor, item)));

  return {
    session(query) {
      parseQuery(query, {});
      return capacity.run(async () => ({ services: await scope.names(), readOnly }));
    },

    status(query) {
      const { service: name } = parseQuery(query, { service }, 'service');
      // A read that began before an outage can take seconds to fail, so it is not shared then.
      scope.connected();
      const running = statusReads.get(name);
      if (running) return running;
      const reading = read(name, async ({ admin }) => {
        const status = await admin.status({ preferSqlReport: true });
        return { at: new Date(systemClock.now()), ...(await redactStatus(redactor, status)) };
      }).finally(() => statusReads.get(name) === reading && statusReads.delete(name));
      statusReads.set(name, reading);
      return reading;
    },

    groups(query) {
      const { service: name, ...filter } = parseQuery(query, { service, ...LETTER_FILTER }, 'service');
      return read(name, async ({ admin }) => {
        const found = await admin.groupDeadLetters({ ...filter, timeLimit: SEARCH_TIME });
        return { ...found, groups: await each(found.groups, redactGroup) };
      });
    },

    letters(query) {
      const { service: name, ...filter } = parseQuery(query, { service, ...LETTER_FILTER, after: trimmed }, 'service');
      return read(name, async ({ admin }) => {
        const { letters, next } = await admin.browseDeadLetters({ ...filter, limit: LETTERS_ON_PAGE }, SEARCH_TIME);
        return { letters: await each(letters, redactRow), next };
      });
    },

    letter(query) {
      const { service: name, id } = parseQuery(query, { service, id: letterId }, 'service', 'id');
      return read(name, async ({ admin }) => {
        const letter = await admin.getDeadLetter(id);
        if (!letter) throw noSuchLetter(id);
        return redactLetter(redactor, letter);
      });
    },

    retries(query) {
      const { service: of, ...filter } = parseQuery(query, { service, consumer: name, after: trimmed }, 'service');
      return read(of, async ({ admin }) => {
        const page = await admin.listRetries(filter);
        return { ...page, retries: await each(page.retries, redactRetry) };
      });
    },

    timers(query) {
      const fields = { service, subject, timer: exactText, after: trimmed };
      const { service: name, ...filter } = parseQuery(query, fields, 'service');
      return read(name, async ({ admin }) => {
        const page = await admin.listTimers(filter);
        return { ...page, timers: await each(page.timers, redactTimer) };
      });
    },

    trace(query) {
      const { subject: wanted, ...rest } = parseQuery(query, { subject: trimmed, after: trimmed }, 'subject');
      return capacity.run(async () => {
        const page = await scope.connected().admin.trace(wanted, rest);
        const notes = await Promise.all(page.notes.map((note) => redactor.text(note)));
        return { ...page, messages: await each(page.messages, redactTraced), notes };
      });
    },
  };
}
