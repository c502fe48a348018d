import type { OptionRules } from '../../core/config/option-rules.js';
import type { Duration } from '../../util/duration.js';

/** When a handler's circuit breaker opens, and when it probes. */
export interface CircuitBreakerOptions {
  /** How many different messages must fail in a row. Default 5. */
  failures?: number;
  /** The time between probes. Default `'10s'`. */
  probeAfter?: Duration;
}

/** @internal */
export const circuitBreakerRules: OptionRules = { check: () => ['`circuitBreaker` is not available yet.'] };
