import type { Broker } from '../broker/broker.js';
import type { ModuleSettings } from '../options/module-options.js';

export type NewBroker = (settings: ModuleSettings) => Broker;

export const OPTIONS = Symbol.for('nest-jetstream.options');
export const SETTINGS = Symbol.for('nest-jetstream.settings');
export const BROKER = Symbol.for('nest-jetstream.broker');
export const NEW_BROKER = Symbol.for('nest-jetstream.new-broker');
export const CLOCK = Symbol.for('nest-jetstream.clock');
export const TIMINGS = Symbol.for('nest-jetstream.timings');
export const ASSEMBLY = Symbol.for('nest-jetstream.assembly');
export const SERVER = Symbol.for('nest-jetstream.server');
export const SQL_OPTIONS = Symbol.for('nest-jetstream.sql-options');
