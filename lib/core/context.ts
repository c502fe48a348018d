import type { Broker } from '../broker/broker.js';
import type { Clock } from '../util/clock.js';
import type { Settings } from './config/settings.js';
import type { Timings } from './config/timings.js';
import type { Shutdown } from './delivery/shutdown.js';
import type { Notifier } from './logging/notifier.js';

/**
 * The dependencies that all parts of one connection's transport share. A part gets any others through its constructor.
 */
export interface Context {
  readonly settings: Settings;
  readonly broker: Broker;
  readonly clock: Clock;
  readonly timings: Timings;
  readonly notifier: Notifier;
  readonly shutdown: Shutdown;
}
