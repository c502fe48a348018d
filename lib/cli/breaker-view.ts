import type { ConsumerStatus } from '../admin/status.js';
import { shortened, table, timestamp } from './table.js';

export function breakerLines(consumers: readonly ConsumerStatus[]): string[] {
  const rows = consumers.flatMap(({ consumer, circuitBreaker }) => {
    if (!circuitBreaker) return [];
    const { state, openWorkers, openedAt, lastError } = circuitBreaker;
    return [[consumer, state, openWorkers, openedAt ? timestamp(openedAt) : '-', shortened(lastError ?? '-')]];
  });
  return rows.length > 0 ? table(['CONSUMER', 'CIRCUIT BREAKER', 'OPEN WORKERS', 'SINCE', 'LAST ERROR'], rows) : [];
}
