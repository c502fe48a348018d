import type { ConsumerState, StreamState } from '../../broker/broker.js';
import { filtersOf } from '../../core/topology/consumers.js';
import { LAYOUT_METADATA, SERVICE_METADATA } from '../../core/topology/names.js';
import { isAtLeast } from '../../core/topology/server-version.js';
import { KEEPS_CREATED } from '../../core/topology/stream-time.js';
import { overlaps } from '../../util/subject.js';
import { type Link, sameFilters } from './link.js';
import { forgetCommand } from './records.js';
import { SHORT_WAIT, type SourceInspection } from './inspect.js';

/** The length of five heartbeats. */
const LONGEST_SILENCE = 5000;
const DURABLE_SOURCING = '2.14';
/** From this version on, a source notices that its origin is a new stream. */
export const FOLLOWS_NEW_ORIGIN = '2.15';

/** Returns all the problems of a source, each with its fix. */
export function problemsOf(found: SourceInspection): string[] {
  const { link, copy, origin, failure, state } = found;
  if (!copy) return [`The stream ${link.stream} is gone. Restart the service to recreate it.`];
  // A failure is no problem while messages arrive: another account may export the deliveries but not the origin's API.
  if (failure)
    return state.silence < LONGEST_SILENCE && !state.error && link.source.external ? [] : [unreachableProblem(found)];
  if (!origin) return [`The origin ${link.originLabel} does not exist. Create it, or correct the source's \`name\`.`];
  const mistakes = mistakesOf(found);
  if (mistakes.length > 0) return mistakes;
  if (wasRecreated(found)) return [recreatedProblem(found)];
  const isStarting = state.silence === Infinity && !state.error && ageOf(copy) < LONGEST_SILENCE;
  if (!found.consumer && (link.wanted || (origin.config.retention !== 'limits' && !isStarting))) {
    return [missingConsumerProblem(found, origin)];
  }
  return isStarting ? [] : silenceProblems(found);
}

export function unreachableProblem({ link, failure }: SourceInspection): string {
  const fix =
    failure?.failure === 'denied'
      ? 'Grant it; docs/sourcing.md lists the permissions needed.'
      : "Check the link to its server, and the source's `domain` or `external`. Copying continues when it is back.";
  return `The origin ${link.originLabel} cannot be reached: ${failure?.message}. ${fix}`;
}

/** Returns the mistakes that make the source unsafe as declared. Start-up refuses them if it can reach the origin. */
export function mistakesOf(found: SourceInspection): string[] {
  const { link, origin, consumer } = found;
  if (!origin) return [];
  const { retention, consumer_limits: limits } = origin.config;
  if (retention === 'limits' && !link.wanted) return [];
  const old = olderThan(found, DURABLE_SOURCING);
  if (old) {
    const [what, otherwise] =
      retention === 'limits'
        ? [`The \`consumer\` for the origin ${link.originLabel}`, 'remove `consumer`']
        : [`Copying the origin ${link.originLabel}, which has ${retention} retention,`, 'use limits retention'];
    return [
      `${what} needs nats-server ${DURABLE_SOURCING} or later at both ends, but ${old}, which can silently lose messages. ` +
        `Upgrade it, or ${otherwise}.`,
    ];
  }
  return [
    ...(retention === 'workqueue' ? workQueueMistakes(found) : []),
    ...(consumer && link.wanted ? consumerMistakes(link, consumer) : []),
    ...(retention === 'interest' && limits?.inactive_threshold
      ? [
          `The origin ${link.originLabel} has \`consumer_limits.inactive_threshold\`, so an outage would delete the ` +
            'sourcing consumer and lose messages. Remove that limit.',
        ]
      : []),
  ];
}

/** Returns true if the origin is not the stream that was copied, and the server has not switched to the new one. */
export function wasRecreated(found: SourceInspection): boolean {
  const { origin, originChange, state } = found;
  if (!origin || !originChange) return false;
  // The margin is needed because the two ends are read one after the other.
  return !(followsNewOrigin(found) && state.silence + SHORT_WAIT < ageOf(origin));
}

/** Returns true if the server copies a new origin from its start, rather than skipping the old one's sequences. */
export function followsNewOrigin(found: SourceInspection): boolean {
  return !found.link.isMirror && !olderThan(found, FOLLOWS_NEW_ORIGIN);
}

export function recreatedProblem(found: SourceInspection): string {
  const { link, copy } = found;
  if (found.originChange === 'unknown') {
    return (
      `The origin ${link.originLabel} has another creation time. Either it was recreated, and its first messages are ` +
      `skipped, or a restart changed the time, as happens before nats-server ${KEEPS_CREATED}. Compare it with ` +
      `${link.stream}, and if no message is missing, clear this with \`${forgetCommand(link)}\`.`
    );
  }
  const what = `The origin ${link.originLabel} was deleted and made again, and what was not yet copied is lost.`;
  if (followsNewOrigin(found)) {
    return link.wanted
      ? `${what} Its consumer ${link.wanted.durable_name} was deleted with it. To copy the new stream, ${resumeAdvice(link)}.`
      : `${what} The server switches to the new stream within about two minutes.`;
  }
  const restart = copy?.config.metadata?.[LAYOUT_METADATA] ? "start it with `startAt: 'first'`" : 'start it again';
  const fix =
    link.wanted && !link.isMirror && !copy?.config.metadata?.[LAYOUT_METADATA]
      ? 'Give the source a new `consumer.name`.'
      : `Save what you need of ${link.stream}, stop the service, run \`nats stream rm ${link.stream}\`, and ${restart}.`;
  return `${what} The new stream's messages would be skipped, as it uses the same sequences. ${fix}`;
}

function missingConsumerProblem({ link, record }: SourceInspection, { config }: StreamState): string {
  const loss = config.retention === 'interest' ? ' Without it the origin drops messages that nobody else wants.' : '';
  if (!link.wanted) {
    return `The server's sourcing consumer on ${link.originLabel} is missing.${loss} The server creates it within about two minutes.`;
  }
  const what = `The sourcing consumer ${link.wanted.durable_name} on ${link.originLabel} is missing.${loss}`;
  if (!record) return `${what} A running instance of the service ${link.service} creates it.`;
  if (loss) return `${what} To accept that gap and recreate it, ${resumeAdvice(link)}.`;
  return `${what} A running instance recreates it within a minute, if it can tell how far the copy has got. Otherwise ${resumeAdvice(link)}.`;
}

function silenceProblems({ link, state }: SourceInspection): string[] {
  if (!state.error && state.silence < LONGEST_SILENCE) return [];
  const subject = link.source.consumer?.deliver_subject ?? "the server's deliver subject";
  return [
    `Nothing arrives from the origin ${link.originLabel}${state.error ? `: ${state.error}` : ''}. The server tries again ` +
      `within two minutes. If it lasts, check that ${subject} and $JS.FC.> may pass between the two streams.`,
  ];
}

function workQueueMistakes({ link, consumer, record, others = [] }: SourceInspection): string[] {
  // A link that was read from the server lacks the filter, because the filter was put on its consumer.
  const known = consumer?.config ?? record?.consumer;
  const filters = known && sameFilters(link.filters, ['>']) ? filtersOf(known) : link.filters;
  // The server does not check its own sourcing consumers for overlaps, in either direction.
  const rivals = others.filter(({ config }) =>
    filtersOf(config).some((one) => filters.some((own) => overlaps(one, own))),
  );
  const mistakes = rivals.map(
    ({ name, config }) =>
      `The origin ${link.originLabel} is a work queue, and its consumer ${name} (${filtersOf(config).join(', ')}) overlaps ` +
      `this source (${filters.join(', ')}): each would take messages from the other. Use filters that do not overlap, ` +
      `remove it with \`nats consumer rm ${link.source.name} ${name}\`, or use interest retention.`,
  );
  if (link.wanted && link.wanted.deliver_policy !== 'all') {
    mistakes.push(
      `The origin ${link.originLabel} is a work queue, which is always read from its start. Remove the start position.`,
    );
  }
  return mistakes;
}

function consumerMistakes({ wanted, filters, originLabel }: Link, { name, config }: ConsumerState): string[] {
  const isForeign = config.metadata?.[SERVICE_METADATA] === undefined;
  const flaw =
    (config.ack_policy !== 'flow_control' &&
      `has the ack policy '${config.ack_policy}', and sourcing needs 'flow_control'. Choose another \`consumer.name\``) ||
    (config.deliver_subject !== wanted?.deliver_subject &&
      `delivers to ${config.deliver_subject}, and so may feed another copy. Choose another \`consumer.name\`, or set ` +
        '`consumer.deliver_subject` to that if it is meant for this one') ||
    (isForeign &&
      !sameFilters(filters, ['>']) &&
      !sameFilters(filters, filtersOf(config)) &&
      `delivers ${filtersOf(config).join(', ')}, and is never changed, as someone else created it. Declare that filter, or none`);
  return flaw ? [`The consumer ${name} on ${originLabel} ${flaw}.`] : [];
}

/** Describes the end of the link whose server is older than `wanted`. Returns `undefined` if neither is. */
function olderThan({ link, origin, version }: SourceInspection, wanted: string): string | undefined {
  if (version && !isAtLeast(version, wanted)) return `this server is ${version}`;
  if (!origin) return link.source.external && "the origin's version is unknown";
  return isAtLeast(origin.serverVersion, wanted) ? undefined : `the origin's is ${origin.serverVersion}`;
}

function resumeAdvice({ stream, source }: Link): string {
  return `resume the source: \`nest-jetstream resume --stream ${stream} --origin ${source.name}\``;
}

function ageOf({ now, created }: StreamState): number {
  return now - Date.parse(created);
}
