import type { ConsumerState, StreamState } from '../../broker/broker.js';
import type { Context } from '../context.js';
import { canStore } from '../topology/stored-subjects.js';
import { formatDuration, NANOS_PER_MILLI } from '../../util/duration.js';
import type { Route } from './route.js';

/** Logs which consumer the handler reads, and what a user should know about that. */
export async function logHandlerStart(
  { broker, notifier }: Context,
  route: Route,
  stream: StreamState,
  isNew: boolean,
): Promise<void> {
  const { label, pattern, consumer } = route;
  const state = await broker.consumer(stream.config.name, consumer);
  notifier.log(
    'log',
    `${label} handles ${pattern.template} from stream ${stream.config.name}, as the consumer ${consumer}.`,
  );
  const replay = isNew && replayNotice(route, stream, state);
  if (replay) notifier.log('log', replay);
  for (const warning of setUpWarnings(route, stream, state)) notifier.log('warn', warning);
}

/** Returns warnings for a set-up that can start, but in which the handler gets no messages or repeats finished work. */
function setUpWarnings(route: Route, { config }: StreamState, consumer: ConsumerState | undefined): string[] {
  const { label, pattern } = route;
  const warnings: string[] = [];
  if (!canStore(config, pattern.filter)) {
    const transform = config.subject_transform;
    const why = transform
      ? `its \`subject_transform\` stores ${transform.src || '>'} as ${transform.dest}`
      : 'neither its subjects nor its sources include that subject';
    warnings.push(
      `${label} gets no new message: stream ${config.name} stores nothing under ${pattern.filter}, as ${why}. ` +
        `Give the handler the subject that messages are stored under, with \`stream: '${config.name}'\`.`,
    );
  }
  const inherited = config.consumer_limits?.inactive_threshold;
  const threshold = consumer?.config.inactive_threshold;
  if (threshold) {
    const harm =
      config.retention === 'interest' ? 'loses the messages that wait for it' : 'may run finished work again';
    warnings.push(
      `${label}: the server deletes the consumer ${consumer.name} once no worker has run for ` +
        `${formatDuration(threshold / NANOS_PER_MILLI)}, and the handler then ${harm}. Remove \`inactive_threshold\` from ` +
        `the consumer${inherited ? `, and \`consumer_limits.inactive_threshold\` from stream ${config.name}` : ''}.`,
    );
  }
  return warnings;
}

/**
 * Returns a log line on how many stored messages a new handler starts with. An ordered handler with a copy has no
 * `consumer` to count them.
 */
function replayNotice(
  { label, options }: Route,
  { config, messages }: StreamState,
  consumer: ConsumerState | undefined,
): string | undefined {
  const count = consumer ? consumer.lag + consumer.unsettled : messages;
  if (count === 0 || options.startAt === 'new') return undefined;
  const hint = options.startAt || config.retention === 'workqueue' ? '' : " `startAt: 'new'` would have skipped them.";
  return `${label} is new, and starts with ${consumer ? '' : 'up to '}${count} message(s) that stream ${config.name} already holds.${hint}`;
}
