/** The state of a handler's circuit breaker. */
export type CircuitBreakerStatus = object;
