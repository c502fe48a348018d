import { ApiCode, unless } from '../../broker/broker.js';
import type { StoredAttempts } from '../../core/retries/attempt-store.js';
import type { ConsumerRecord } from '../../core/storage/control-store.js';
import type { Assembly } from '../../create-engine.js';
import type { Database } from '../../features/sql/database-status.js';
import * as check from '../../util/check.js';
import { mapBounded } from '../../util/map-bounded.js';
import { RetryFinder, waitEndedAt, waitEndsAt } from './finder.js';
import type { RetryPage, RetryQuery, WaitingRetry } from './types.js';

/** @internal */
export const MAX_RETRIES_LISTED = 1000;
const DEFAULT_LIMIT = 100;
/** The most attempt records that one call reads, whether or not they are listed. */
const MAX_RECORDS_READ = 2000;
const READS_AT_ONCE = 16;
/** A revision of the attempts bucket, or a staged consumer and a stream sequence. */
const CURSOR = /^(?:([^\s.*>]+):)?(\d{1,15})$/;

/** @internal */
export const checkRetryCursor = check.is(
  "the `next` of a page, such as '120'",
  (after) => typeof after === 'string' && CURSOR.test(after),
);

const checkQuery = check.object({
  consumer: check.natsName,
  after: checkRetryCursor,
  limit: check.wholeNumberUpTo(MAX_RETRIES_LISTED),
});

/** @internal */
export function retryQueryProblems(query: RetryQuery): string[] {
  return checkQuery(query, '');
}

/** @internal Lists the retries in the attempts bucket, and then those in the staged table. */
export async function listRetries(assembly: Assembly, query: RetryQuery): Promise<RetryPage> {
  const { control, database, directory } = assembly;
  const { consumer, limit = DEFAULT_LIMIT } = query;
  const handlers = consumer === undefined ? await control.allConsumers() : [await directory.recordOf(consumer)];
  const ofKind = (name: string): string[] => handlers.filter(({ kind }) => kind === name).map((each) => each.consumer);
  const [, inTable, after = 0] = CURSOR.exec(query.after ?? '') ?? [];

  const recorded = handlers.filter(({ kind }) => kind !== 'broadcast');
  let page: RetryPage = { retries: [], next: null };
  if (!inTable && recorded.length > 0) {
    page = (await unless([ApiCode.streamNotFound], fromBucket(assembly, recorded, Number(after), limit))) ?? page;
  }
  const staged = ofKind('staged').sort();
  for (const name of staged.filter((each) => each >= (inTable ?? ''))) {
    if (!database || page.next !== null) break;
    const more = await fromTable(database, name, name === inTable ? Number(after) : 0, limit - page.retries.length);
    page = { retries: [...page.retries, ...more.retries], next: more.next };
  }
  const unlisted = [...ofKind('broadcast'), ...(database ? [] : staged)].sort();
  return unlisted.length > 0 ? { ...page, unlisted } : page;
}

async function fromBucket(
  assembly: Assembly,
  handlers: readonly ConsumerRecord[],
  after: number,
  limit: number,
): Promise<RetryPage> {
  const records: StoredAttempts[] = [];
  let next: string | null = null;
  let last = after;
  let read = 0;
  for await (const { revision, found } of assembly.attempts.scan(handlers, { after })) {
    const isCandidate = found?.record.error !== undefined && !found.record.verdict;
    if (++read > MAX_RECORDS_READ || (isCandidate && records.length === limit)) {
      next = String(last);
      break;
    }
    if (isCandidate) records.push(found);
    last = revision;
  }
  // The consumers are read after the records, so that their states include the deliveries that failed.
  const failing = handlers.filter(({ consumer }) => records.some(({ position }) => position.consumer === consumer));
  const located = await mapBounded(failing, (handler) => assembly.directory.locate(handler), READS_AT_ONCE);
  const finders = new Map(
    located.filter(({ states }) => states.length > 0).map((each) => [each.consumer, new RetryFinder(assembly, each)]),
  );
  const describe = (stored: StoredAttempts): Promise<WaitingRetry[]> =>
    toRetry(finders.get(stored.position.consumer), stored);
  return { retries: (await mapBounded(records, describe, READS_AT_ONCE)).flat(), next };
}

async function toRetry(finder: RetryFinder | undefined, stored: StoredAttempts): Promise<WaitingRetry[]> {
  const found = await finder?.find(stored);
  if (!finder || !found) return [];
  const { consumer, stream, sequence } = stored.position;
  const subject =
    stored.record.retry?.subject ?? (found.original ?? (await finder.readOriginal(stored)))?.subject ?? null;
  const nextTryAt = toDate(waitEndsAt(stored) ?? waitEndedAt(stored.record, stored.writtenAt));
  return [
    { consumer, stream, sequence, subject, attempts: stored.record.failures, error: stored.record.error!, nextTryAt },
  ];
}

async function fromTable(database: Database, consumer: string, after: number, limit: number): Promise<RetryPage> {
  const rows = await database.stagedRetries(consumer, after, limit + 1);
  const listed = rows.slice(0, limit);
  const retries = listed.flatMap(({ stream, sequence, subject, record, dueAt }): WaitingRetry[] => {
    if (!record?.error || record.verdict) return [];
    const nextTryAt = dueAt ?? toDate(waitEndedAt(record));
    return [{ consumer, stream, sequence, subject, attempts: record.failures, error: record.error, nextTryAt }];
  });
  return { retries, next: rows.length > limit ? `${consumer}:${listed.at(-1)?.sequence ?? after}` : null };
}

function toDate(time: number | undefined): Date | null {
  return time === undefined ? null : new Date(time);
}
