import { Outbox } from 'nest-jetstream/sql';
import { BREAKS } from '../breaks.mjs';
import { STALL_AFTER } from '../handlers.cjs';
import { config } from './process.mjs';

/** The parts of a worker that a break can replace. */
export const hooks = {
  options: (options) => options,
  stallAfter: STALL_AFTER,
  writeIn: ({ tx }) => tx,
  send: ({ tx, modules }, subject, data, key) =>
    modules.get(Outbox, { strict: false }).publish(tx, subject, data, { key }),
  started: (app) => app.enableShutdownHooks(),
  listening: () => {},
  ...BREAKS[config.breaks]?.worker,
};
