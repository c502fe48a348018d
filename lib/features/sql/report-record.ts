import type { RecordKind } from '../../broker/key-value.js';
import * as shape from '../../util/shape.js';
import { clip } from '../../util/text.js';
import type { Backlog, DatabaseStatus } from './database-status.js';

/** The length to which a failing row's texts are cut. The shorter ones are tried before any row is left out. */
const TEXT_LENGTHS = [500, 200, 100];

interface StoredBacklog {
  readonly backlog: number;
  readonly oldestAt: number | null;
}

/** `DatabaseStatus` with its times in milliseconds. */
export interface StoredBacklogs {
  readonly inbox: StoredBacklog & { readonly consumers: readonly (StoredBacklog & { readonly consumer: string })[] };
  readonly outbox: StoredBacklog & Pick<DatabaseStatus['outbox'], 'failing'>;
}

/** What a worker last found in the database, for processes that cannot ask it. */
export interface SqlReport {
  readonly v: 1;
  /** The worker that counts the rows for the whole service. */
  readonly worker: string;
  /** The milliseconds between its counts. */
  readonly interval: number;
  /** The last count that succeeded, and when it began by the server's clock. */
  readonly counted?: (StoredBacklogs & { readonly at: number }) | undefined;
  /** Why the latest count failed. */
  readonly error?: string | undefined;
}

const time: shape.Shape = (value) => shape.number(value) && !Number.isNaN(new Date(value as number).getTime());
const backlog = { backlog: shape.count, oldestAt: shape.nullable(time) };
const failingRow = shape.object({
  row: shape.text,
  id: shape.text,
  subject: shape.text,
  key: shape.nullable(shape.text),
  attempts: shape.count,
  error: shape.text,
});

export const SQL_REPORT: RecordKind = {
  name: 'SQL report',
  shape: shape.object({
    worker: shape.text,
    interval: shape.count,
    counted: shape.optional(
      shape.object({
        at: time,
        inbox: shape.object({
          ...backlog,
          consumers: shape.listOf(shape.object({ consumer: shape.text, ...backlog })),
        }),
        outbox: shape.object({ ...backlog, failing: shape.listOf(failingRow) }),
      }),
    ),
    error: shape.optional(shape.text),
  }),
  advice: () => 'It is ignored, and the next report of a worker replaces it.',
};

/**
 * Returns the status in at most `maxBytes` of JSON. It shortens the failing rows' texts, then leaves out the newest of
 * those rows, and then the consumers with the smallest backlogs. The totals always stay.
 */
export function toStored({ inbox, outbox }: DatabaseStatus, maxBytes: number): StoredBacklogs {
  const stored = ({ backlog, oldestAt }: Backlog): StoredBacklog => ({
    backlog,
    oldestAt: oldestAt?.getTime() ?? null,
  });
  const largestFirst = [...inbox.consumers].sort((a, b) => b.backlog - a.backlog);
  const build = (length: number, rows: number, consumers: number): StoredBacklogs => {
    const kept = new Set(largestFirst.slice(0, consumers));
    return {
      inbox: {
        ...stored(inbox),
        consumers: inbox.consumers
          .filter((each) => kept.has(each))
          .map((each) => ({ consumer: each.consumer, ...stored(each) })),
      },
      outbox: {
        ...stored(outbox),
        failing: outbox.failing.slice(0, rows).map((row) => ({
          ...row,
          id: clip(row.id, length),
          subject: clip(row.subject, length),
          key: row.key && clip(row.key, length),
          error: clip(row.error, length),
        })),
      },
    };
  };
  let [step, rows, consumers] = [0, outbox.failing.length, inbox.consumers.length];
  for (;;) {
    const result = build(TEXT_LENGTHS[step]!, rows, consumers);
    if (rows + consumers === 0 || Buffer.byteLength(JSON.stringify(result)) <= maxBytes) return result;
    if (step < TEXT_LENGTHS.length - 1) step++;
    else if (rows > 0) rows = Math.floor(rows * 0.75);
    else consumers = Math.floor(consumers * 0.75);
  }
}

export function fromStored({ inbox, outbox }: StoredBacklogs): DatabaseStatus {
  const revived = ({ backlog, oldestAt }: StoredBacklog): Backlog => ({
    backlog,
    oldestAt: oldestAt === null ? null : new Date(oldestAt),
  });
  return {
    inbox: {
      ...revived(inbox),
      consumers: inbox.consumers.map((each) => ({ consumer: each.consumer, ...revived(each) })),
    },
    outbox: { ...revived(outbox), failing: outbox.failing },
  };
}
