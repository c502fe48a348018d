import { JetStreamAdminError } from '../../core/errors.js';
import { sleep } from '../../util/clock.js';
import { copiedUpTo, createConsumer, startingAfter } from './consumer.js';
import { mapBounded } from '../../util/map-bounded.js';
import { linksOf } from './link.js';
import { followsNewOrigin, recreatedProblem, problemsOf, unreachableProblem, wasRecreated } from './problems.js';
import { LISTENS_FOR, LONG_WAIT, type SourceInspection, inspectSource } from './inspect.js';
import { writeRecord } from './reconcile.js';
import type { SourcingContext } from './context.js';

/** Selects sources of a stream. */
export interface SourceSelector {
  /** The stream that holds the copy. */
  stream: string;
  /** Selects only the sources that copy this stream. By default, all are selected. */
  origin?: string;
  /** Selects only the sources in this JetStream domain. */
  domain?: string;
}

/**
 * @internal Pauses or resumes sources. If one of them cannot be changed, none is. Resuming also recreates a named
 * consumer that is lost: the operator accepts that messages may have been missed. That can take `LISTENS_FOR`.
 */
export async function pauseSource(
  context: SourcingContext,
  selector: SourceSelector,
  paused: boolean,
  dryRun = false,
): Promise<void> {
  const { broker, settings } = context;
  const { stream, origin, domain } = selector;
  const copy = await broker.stream(stream);
  if (!copy) throw new JetStreamAdminError('not-found', `There is no stream ${stream}.`);
  const all = linksOf(broker, settings.service, copy.config);
  const links = all.filter(
    (each) => (origin ?? each.source.name) === each.source.name && (domain ?? each.domain) === each.domain,
  );
  if (links.length === 0) {
    const origins = all.map(({ originLabel }) => originLabel).join(', ');
    throw new JetStreamAdminError(
      'not-found',
      `Stream ${stream} has no such source or mirror. It copies ${origins || 'nothing'}.`,
    );
  }
  const inspections = await mapBounded(links, (link) => inspectSource(context, link, LONG_WAIT));
  const obstacles = inspections.flatMap((found) => obstaclesTo(found, paused));
  if (obstacles.length > 0) {
    throw new JetStreamAdminError(
      'unsupported',
      `Cannot ${paused ? 'pause' : 'resume'} the copying into ${stream}. ${obstacles.join(' ')}`,
    );
  }
  await mapBounded(dryRun ? [] : inspections, async (found) => {
    const { link } = found;
    const name = found.consumer?.name ?? (link.wanted && (await recreateConsumer(context, found)));
    if (name) await link.api.pauseConsumer(link.source.name, name, paused, found.consumer);
  });
}

function obstaclesTo(found: SourceInspection, paused: boolean): string[] {
  const { link, origin, consumer, record } = found;
  if (found.failure) return [unreachableProblem(found)];
  if (!origin) return problemsOf(found);
  if (consumer) return [];
  if (link.wanted) {
    if (paused || !record?.consumer) return problemsOf(found);
    return wasRecreated(found) && !followsNewOrigin(found) ? [recreatedProblem(found)] : [];
  }
  if (!paused) return [];
  return origin.config.retention === 'limits'
    ? [`The server copies ${link.originLabel} without a durable consumer. Give the source \`consumer: { name }\`.`]
    : [`The server has no sourcing consumer on ${link.originLabel} just now. Try again when status() shows one.`];
}

async function recreateConsumer(context: SourcingContext, found: SourceInspection): Promise<string> {
  const { clock, shutdown } = context;
  const deadline = clock.now() + LISTENS_FOR;
  for (let now = found; !now.hasStoppedListening && clock.now() < deadline;) {
    await sleep(clock, 1000, shutdown.draining);
    if (shutdown.draining.aborted) throw new Error('The application shut down before the source was resumed.');
    now = await inspectSource(context, found.link, LONG_WAIT);
    if (now.consumer) return now.consumer.name;
  }
  const origin = found.origin!;
  const record = found.record!;
  // Starting too early is safer than starting too late, because the server skips what it remembers having copied.
  const place = found.originChange ? 0 : ((await copiedUpTo(context.broker, found)) ?? record.settledUpTo ?? 0);
  const consumer = await createConsumer(found.link, origin, startingAfter(record.consumer!, origin, place));
  await writeRecord(context, found, consumer);
  return consumer.name;
}
