import type { ConsumerStatus } from '../admin/status.js';
import { table, timestamp } from './table.js';

export function cronLines(consumers: readonly ConsumerStatus[]): string[] {
  const time = (at: Date | null): string => (at ? timestamp(at) : '-');
  const rows = consumers
    .flatMap(({ cron }) => cron ?? [])
    .map(({ name, expression, timeZone, lastTickAt, nextTickAt, overdueSince }) => [
      name,
      expression,
      timeZone,
      ...[lastTickAt, nextTickAt, overdueSince].map(time),
    ]);
  return rows.length > 0 ? table(['CRON', 'EXPRESSION', 'ZONE', 'LAST TICK', 'NEXT TICK', 'OVERDUE SINCE'], rows) : [];
}
