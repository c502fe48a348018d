import type { OptionRules } from '../../core/config/option-rules.js';
import type { Route } from '../../core/runtime/route.js';
import * as check from '../../util/check.js';
import { type Duration, toMillis } from '../../util/duration.js';

/** When a handler's circuit breaker opens, and when it probes. */
export interface CircuitBreakerOptions {
  /** How many different messages must fail in a row in one worker. Default 5. */
  failures?: number;
  /** The time from the opening, or from a failed probe, to the next probe. Default `'10s'`. */
  probeAfter?: Duration;
}

/** @internal */
export type BreakerRoute = Route<{ circuitBreaker?: boolean | CircuitBreakerOptions; group?: unknown }>;

/** @internal */
export interface BreakerSettings {
  readonly failures: number;
  readonly probeAfter: number;
}

/** @internal Returns `undefined` if the handler has no circuit breaker. */
export function settingsOf({
  options: { circuitBreaker },
}: Pick<BreakerRoute, 'options'>): BreakerSettings | undefined {
  if (!circuitBreaker) return undefined;
  const { failures = 5, probeAfter = '10s' } = circuitBreaker === true ? {} : circuitBreaker;
  return { failures, probeAfter: toMillis(probeAfter) };
}

const checkFields = check.object({ failures: check.wholeNumber(1), probeAfter: check.duration(10) });
const checkSwitch = check.is(
  'true, false or an object such as { failures, probeAfter }',
  (value) => typeof value === 'boolean',
);

/** @internal */
export const circuitBreakerRules: OptionRules = {
  check: (value, path) => (check.isObject(value) ? checkFields : checkSwitch)(value, path),
};
