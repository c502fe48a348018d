import type { ServiceStatus } from '../admin/status.js';
import type { WaitingTimer } from '../admin/timers.js';
import { shortened, table, timestamp } from './table.js';

export function timerLines({ timers }: ServiceStatus): string[] {
  const rows = timers?.streams.map(({ stream, waiting }) => [stream, waiting]);
  return rows ? table(['STREAM', 'WAITING TIMERS'], rows) : [];
}

export function timerTable(timers: readonly WaitingTimer[]): string[] {
  return table(
    ['STREAM', 'SUBJECT', 'TIMER', 'DUE', 'SET'],
    timers.map(({ stream, subject, timer, dueAt, setAt }) => [
      ...[stream, shortened(subject), shortened(timer ?? '-')],
      ...[timestamp(dueAt), timestamp(setAt)],
    ]),
  );
}
