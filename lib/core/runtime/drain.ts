import { finishesWithin } from '../../util/clock.js';
import { formatDuration } from '../../util/duration.js';
import type { Context } from '../context.js';
import type { BackgroundService } from './feature.js';
import type { Runner } from './runner.js';

/** The time that aborted handlers have to return, so that their messages are handed back before `ackWait` passes. */
const ABORT_GRACE = 1000;

/** Begins the shutdown, and waits for the workers and the services. After `shutdownTimeout` it aborts what still runs. */
export async function drainAll(
  context: Context,
  workers: readonly Runner[],
  services: readonly BackgroundService[],
): Promise<void> {
  const { clock, notifier, settings, shutdown } = context;
  shutdown.begin(clock.now());
  const running = workers.flatMap(({ unsettled }) => unsettled).filter(({ isRunning }) => isRunning).length;
  if (running > 0) notifier.log('log', `Shutting down: waiting for ${running} running handler(s).`);
  const drained = Promise.all([...services, ...workers].map(async (each) => each.drain?.())).then(() =>
    Promise.all(services.map(async (service) => service.flush?.())),
  );
  if (await finishesWithin(clock, settings.shutdownTimeout, drained)) return;

  const timeout = `The shutdown timeout of ${formatDuration(settings.shutdownTimeout)} passed`;
  const reason = Object.assign(new Error(timeout), { name: 'AbortError' });
  shutdown.expire(reason);
  for (const worker of workers) abandon(context, worker, reason);
  for (const service of services) service.abandon?.(reason);
  await finishesWithin(clock, ABORT_GRACE, drained);
}

function abandon({ notifier }: Context, { unsettled, unconfirmed, consumerName }: Runner, reason: Error): void {
  if (unsettled.length + unconfirmed === 0) return;
  for (const held of unsettled) held.abort(reason);
  const named = unsettled.slice(0, 10).map(({ subject, sequence }) => `${subject} at sequence ${sequence}`);
  const left = `${unsettled.length} message(s) unfinished${named.length > 0 ? ` (${named.join(', ')})` : ''}`;
  const error = new Error(
    `${reason.message} with ${left} and ${unconfirmed} ack(s) unconfirmed. They may be delivered again.`,
  );
  notifier.report(error, { source: 'shutdown', consumer: consumerName });
}
