import type { ConsumerStatus, ServiceStatus } from '../admin/status.js';
import type { Backlog, DatabaseStatus } from '../features/sql/database-status.js';
import { ageOf } from './age.js';
import { counted } from './output.js';
import { shortened, table, timestamp } from './table.js';

const MAX_ROWS_SHOWN = 10;

/** Returns the handler's rows in the staged table, or `undefined` if it does not use that table. */
export function stagedOf({ consumer, handler }: ConsumerStatus, { inbox }: ServiceStatus): Backlog | undefined {
  const rows = inbox?.consumers.find((each) => each.consumer === consumer);
  return rows ?? (handler?.options.transactional === 'staged' ? { backlog: 0, oldestAt: null } : undefined);
}

export function sqlSections(status: ServiceStatus): string[][] {
  const { inbox, outbox, sqlReportedAt: at, sqlIsStale, sqlError } = status;
  const cause =
    sqlError === undefined ? 'no worker has counted them lately' : `the database could not be read (${sqlError})`;
  if (!inbox || !outbox) return sqlIsStale ? [[`The SQL backlogs are unknown: ${cause}.`]] : [];

  const when = at && `${timestamp(at)}, ${ageOf(at)} ago`;
  const title = sqlIsStale
    ? [`The SQL backlogs are unknown: ${cause}.`, `These figures are OLD. They were counted at ${when}:`]
    : [when ? `SQL backlogs, counted at ${when}:` : 'SQL backlogs:'];
  const row = (name: string, { backlog, oldestAt }: Backlog): (string | number)[] => [
    name,
    backlog,
    oldestAt ? timestamp(oldestAt) : '-',
    // The age of an old report's row is unknown, because the row may be gone.
    oldestAt && !sqlIsStale ? ageOf(oldestAt) : '-',
  ];
  const unlisted = inbox.consumers.reduce((rest, { backlog }) => rest - backlog, inbox.backlog);
  const rows = [
    row('outbox', outbox),
    ...inbox.consumers.map((each) => row(`staged for ${each.consumer}`, each)),
    ...(unlisted > 0 ? [row('staged for others', { backlog: unlisted, oldestAt: null })] : []),
  ];
  return [[...title, ...indented(table(['BACKLOG', 'ROWS', 'OLDEST', 'AGE'], rows))], failingLines(outbox)];
}

function failingLines({ failing }: DatabaseStatus['outbox']): string[] {
  if (failing.length === 0) return [];
  const rows = failing
    .slice(0, MAX_ROWS_SHOWN)
    .map(({ row, subject, key, attempts, error }) => [
      row,
      shortened(subject, 60),
      shortened(key ?? '-', 40),
      attempts,
      shortened(error, 160),
    ]);
  const more = failing.length - rows.length;
  return indented([
    ...table(['FAILING OUTBOX ROW', 'SUBJECT', 'KEY', 'ATTEMPTS', 'ERROR'], rows),
    ...(more > 0 ? [`At least ${counted(more, 'more row')} failed. --json lists up to 100.`] : []),
  ]);
}

function indented(lines: readonly string[]): string[] {
  return lines.map((line) => `  ${line}`);
}
