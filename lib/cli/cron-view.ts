import type { ConsumerStatus } from '../admin/status.js';

export function cronLines(_: readonly ConsumerStatus[]): string[] {
  return [];
}
