import type { Suspension } from '../../core/progress/store.js';

/** The state of a handler's circuit breakers. Each worker has its own. */
export interface CircuitBreakerStatus {
  /** `open` if the breaker of any worker is open. */
  state: 'open' | 'closed';
  /** The number of workers whose breaker is open. */
  openWorkers: number;
  /** When the first of those breakers opened. It is `null` if none is open. */
  openedAt: Date | null;
  /** The message of that breaker's latest failure. It is `null` if none is open. */
  lastError: string | null;
}

/** @internal */
export function breakerStatus(open: readonly Suspension[]): CircuitBreakerStatus {
  const [first] = open.toSorted((a, b) => a.since - b.since);
  return {
    state: first ? 'open' : 'closed',
    openWorkers: open.length,
    openedAt: first ? new Date(first.since) : null,
    lastError: first?.error ?? null,
  };
}
