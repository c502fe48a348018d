import { Codecs } from '../features/codecs/codecs.js';
import { cronConsumer, cronStream, tickSubject } from '../features/cron/names.js';
import { type CronJob, cronProblems, toCronJob } from '../features/cron/options.js';
import type { JetStreamHandlerOptions } from '../options/handler-options.js';
import type { ModuleSettings } from '../options/module-options.js';
import type { JetStreamCronOptions } from './cron.decorator.js';
import type { Declaration } from './handler.decorator.js';

const FIXED = {
  // A consumer that was deleted must not run the last tick again.
  startAt: 'new',
  concurrency: 1,
  prefetch: 0,
  codec: Codecs.json,
} as const;

/** What replaces each other default that a cron handler cannot have. A new handler option must be added or shared. */
const SWITCHED_OFF: Required<
  Omit<JetStreamHandlerOptions, keyof JetStreamCronOptions | keyof typeof FIXED | 'durable' | 'stream'>
> = {
  bind: false,
  // Only one tick is ever unsettled, but `status` would report a window of 1 as full.
  maxAckPending: 2,
  ordered: false,
  group: false,
  batch: false,
  broadcast: false,
  rateLimit: false,
  circuitBreaker: false,
};

/** Turns a use of `@JetStreamCron` into the declaration of an ordinary handler on the service's cron stream. */
export function resolveCron(
  { cron, options }: Declaration,
  { service, defaults }: ModuleSettings,
): { declaration: Declaration; cron: CronJob } | { problems: string[] } {
  const problems = cronProblems(cron!.expression, options);
  if (problems.length > 0) return { problems };
  const { name, timeZone, missed, ...shared } = options as JetStreamCronOptions;
  const resolved: JetStreamHandlerOptions = {
    ...shared,
    ...FIXED,
    ...Object.fromEntries(Object.entries(SWITCHED_OFF).filter(([option]) => option in defaults)),
    durable: cronConsumer(service, name),
    stream: cronStream(service).name,
    transactional: shared.transactional ?? Boolean(defaults.transactional),
    idempotency: withoutDefaultKey(shared.idempotency, defaults.idempotency),
  };
  return {
    declaration: { subject: tickSubject(service, name), options: resolved },
    cron: toCronJob(cron!.expression, { name, timeZone, missed }),
  };
}

type Idempotency = JetStreamHandlerOptions['idempotency'];

/** A key function in `defaults` is written for the application's payloads, so a tick is keyed by its id instead. */
function withoutDefaultKey(own: Idempotency, inherited: Idempotency): Idempotency {
  if (typeof inherited !== 'object' || !inherited.key) return own;
  const fields = own === undefined || own === true ? {} : own;
  return fields && typeof fields === 'object' ? { ...fields, key: fields.key ?? ((_, context) => context.id) } : own;
}
