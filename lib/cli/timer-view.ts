import type { ServiceStatus } from '../admin/status.js';

export function timerLines(_: ServiceStatus): string[] {
  return [];
}
