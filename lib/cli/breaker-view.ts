import type { ConsumerStatus } from '../admin/status.js';

export function breakerLines(_: readonly ConsumerStatus[]): string[] {
  return [];
}
