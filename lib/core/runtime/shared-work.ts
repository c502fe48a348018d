import { Batcher } from '../../features/batches/batcher.js';
import { later, type Outcome } from '../delivery/delivery.js';
import { gatherAcks } from '../../features/sql/gather-acks.js';
import type { HeldMessage } from '../delivery/held-message.js';
import type { Step } from '../delivery/pipeline.js';
import { DeadLetterInterceptor } from '../../features/dead-letters/interceptor.js';
import { RateLimit } from '../../features/rate-limit/rate-limit.js';
import { filtersOf } from '../topology/consumers.js';
import { type Duration, toMillis } from '../../util/duration.js';
import { covers } from '../../util/subject.js';
import { storeDeadLetter, tellOutcome, tellTimeout } from '../logging/outcomes.js';
import { type ConsumerLimits, DEFAULT_CONCURRENCY, type Route, routeSteps } from './route.js';
import type { Started } from './runner.js';
import type { Services } from './services.js';
import { type Provisioned, Supervisor } from './supervisor.js';
import { type Work, Worker } from './worker.js';

const DEFAULT_BATCHES_AT_ONCE = 4;
const ROOM_TO_GATHER = 1000;

export function startShared(services: Services, route: Route, provisioned: Provisioned): Started {
  const supervisor = new Supervisor(services, provisioned);
  const work = sharedWork(services, route, supervisor);
  const worker = new Worker(services, supervisor, work);
  return { runners: [worker], redriveWork: () => ({ ...work, scheduler: worker.scheduler }) };
}

export function deadLettering(services: Services): Step {
  return new DeadLetterInterceptor({
    store: (delivery, reason, error) => storeDeadLetter(services, delivery, reason, error),
    onError: services.notifier.reporter('dead-letter'),
  });
}

/** The work of a handler whose messages all workers share. They come from the consumer, unless they are staged. */
export function sharedWork(
  services: Services,
  route: Route,
  supervisor: Supervisor,
  limits: ConsumerLimits = supervisor,
): Work {
  const { concurrency = DEFAULT_CONCURRENCY, prefetch = 2000, batch, rateLimit, transactional } = route.options;
  const limit = rateLimit && rateLimitOf(services, route, rateLimit);
  const { history, inside, close } = routeSteps(services, route, limits, {
    afterWaits: limit ? [limit.payment] : [],
    beforeHandler: [subjectCheck(services, route, supervisor)],
  });
  // A small ack window would stand still meanwhile.
  const hasRoom = supervisor.state.config.max_ack_pending! >= ROOM_TO_GATHER;
  const gathering = transactional && hasRoom && !services.hasManualClock ? [gatherAcks(services.clock)] : [];
  const work: Work = {
    pattern: route.pattern,
    codec: route.options.codec,
    handle: route.handle,
    concurrency,
    prefetch,
    inside,
    close,
    outside: [...gathering, deadLettering(services), history],
    settled: (held, outcome) => tellOutcome(services, route, held, outcome),
    ...(batch && batching(services, route, batch)),
  };
  return limit ? limited(limit, work) : work;
}

function batching(services: Services, route: Route, { size, wait }: { size: number; wait: Duration }): Partial<Work> {
  const { clock, shutdown } = services;
  const { concurrency = DEFAULT_BATCHES_AT_ONCE, timeout } = route.options;
  const batcher = new Batcher({
    size,
    concurrency,
    clock,
    wait: toMillis(wait),
    timeout: timeout === undefined ? undefined : toMillis(timeout),
    draining: shutdown.draining,
    handle: route.handleBatch,
    onTimeout: (messages, after) => tellTimeout(services, route, messages, after),
  });
  return { handle: (held) => batcher.add(held), concurrency: size * concurrency, prefetch: 0 };
}

function rateLimitOf(services: Services, { consumer }: Route, { max, per }: { max: number; per: Duration }): RateLimit {
  const { clock, control, notifier, shutdown } = services;
  return new RateLimit({
    max,
    clock,
    draining: shutdown.draining,
    take: (wanted) => control.takeStarts(consumer, { max, per: toMillis(per) }, wanted),
    onError: (error) => notifier.report(error, { source: 'rate-limit', consumer }),
  });
}

function limited(limit: RateLimit, work: Work): Work {
  return {
    ...work,
    prefetch: 0,
    inside: [limit, ...work.inside],
    room: { demand: (_held, _bytes, requested) => limit.room(requested), onGrowth: (wake) => limit.onRoom.push(wake) },
  };
}

/** A bound consumer, or one whose filter a newer deploy changed, can deliver what this handler was not written for. */
function subjectCheck({ notifier }: Services, { pattern, label, options }: Route, supervisor: Supervisor): Step {
  const turnAway = async (held: HeldMessage): Promise<Outcome> => {
    const error = new Error(`The consumer delivered ${held.subject}, which ${label} does not handle`);
    const isForAnother = (): boolean =>
      filtersOf(supervisor.state.config).some((filter) => covers(filter, held.subject));
    if (!options.bind && !isForAnother()) await supervisor.reread();
    if (options.bind || !isForAnother()) throw error;
    notifier.reporter('consumer')(new Error(`${error.message}. It is left for a version that does.`), held);
    return later(held);
  };
  return { appliesTo: (held) => !pattern.matches(held.subject), intercept: turnAway };
}
