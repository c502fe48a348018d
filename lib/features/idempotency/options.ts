import { implementing, type InstanceOrProvider, type OptionRules } from '../../core/config/option-rules.js';
import type { Delivery } from '../../core/delivery/delivery.js';
import type { JetStreamContext } from '../../nest/context.js';
import * as check from '../../util/check.js';
import { DAY, type Duration } from '../../util/duration.js';
import type { IdempotencyStore } from './store.js';

/** Options of an idempotent consumer: which messages are duplicates, and where and for how long keys are kept. */
export interface IdempotencyOptions {
  /**
   * Returns the idempotency key. Default: the message id. It gets the decoded payload before any pipe has run; annotate
   * that parameter with your type.
   */
  key?(this: void, payload: unknown, context: JetStreamContext): string;
  /** How long finished work is remembered. Default `'1d'`. */
  ttl?: Duration;
  /** The store that keeps the keys. Default: a NATS key-value bucket of the service. */
  store?: InstanceOrProvider<IdempotencyStore>;
}

/** @internal The option on a route, where its key function takes a delivery and its store is an instance. */
export interface Idempotency {
  readonly key: ((delivery: Delivery) => string) | undefined;
  readonly ttl: Duration | undefined;
  readonly store: IdempotencyStore | undefined;
}

const checkFields = check.object({
  key: check.callable,
  ttl: check.duration(100, 3650 * DAY),
  store: implementing('claim'),
});
const checkSwitch = check.is('true, false or { key, ttl, store }', (value) => typeof value === 'boolean');

/** @internal */
export const idempotencyRules: OptionRules = {
  check: (value, path) => (check.isObject(value) ? checkFields(value, path) : checkSwitch(value, path)),
};
