import type { MessageHead, StreamState } from '../../../broker/broker.js';
import { headerBytes } from '../../../broker/headers.js';
import { layoutOf, optionOf } from '../layout.js';
import { storedAtOf } from '../../../core/topology/stream-time.js';
import { formatDuration } from '../../../util/duration.js';
import { show } from '../../../util/text.js';
import type { Loss } from './record.js';
import { type CopyInspection, lossOf } from './inspect.js';

/** The length of three heartbeats, which a copy gets from its origin. */
const SHORT_STALL = 3000;
const MAX_HEADER_BYTES = 65_535;

/** Returns the problems that keep the origin's messages from reaching the partition stream, each with its fix. */
export function problemsOfCopy(copy: StreamState, found: CopyInspection | undefined, stallAfter: number): string[] {
  const { origin } = layoutOf(copy.config);
  if (!found) return [`The stream ${origin} is gone.`];
  const { recreation, source } = found;
  if (source.problems.length > 0) return [source.problems.join(' ')];
  const loss = lossOf(found);
  const stall = recreation && !recreation.restart ? notFollowedProblem(found) : stallProblem(found, stallAfter);
  const refusal = copy.sourceError && `The stream ${origin} cannot be copied: ${copy.sourceError}.`;
  const problems = [loss && lossProblem(found, loss), overtakenProblem(found), stall ?? refusal];
  return problems.filter((problem) => typeof problem === 'string');
}

/**
 * Detects early that a partition stream has lost contact with its origin. The server reports no lag or error for it.
 */
export function cutOffProblem(found: CopyInspection): string | undefined {
  const { copy, origin, waiting, source } = found;
  // A sourcing consumer is watched in other ways.
  if (!waiting || source.consumer || stalledFor(found) < SHORT_STALL || isTooLarge(found, waiting)) return undefined;
  if (copy.origins.every(({ silence }) => silence < SHORT_STALL)) return undefined;
  return `The stream ${origin.config.name} has messages that the server is not copying, as after an election. It resumes by itself.`;
}

/**
 * Returns true if the server may lack the storage to copy the next message, and no purge can free any. The server does
 * not say why it stops, and an account can be too full for a message while it still accepts this process's records.
 */
export function mayLackRoom(found: CopyInspection, isKnownFull: boolean): boolean {
  return found.copy.messages <= 1 && stalledFor(found) >= (isKnownFull ? 0 : SHORT_STALL);
}

/** Returns a warning if the partition stream's bound has kept a message waiting for that long. */
export function heldBackWarning(found: CopyInspection, after: number): string | undefined {
  const { copy, origin, waiting, isHeldBack, uncopied } = found;
  if (!isHeldBack || copy.now - Math.max(storedAtOf(waiting!), copy.lastStoredAt ?? 0) < after) return undefined;
  return (
    `The partition stream ${copy.config.name} is at its limit of ${copy.config.max_bytes} bytes, so ${uncopied} ` +
    `message(s) wait in ${origin.config.name} until earlier ones are settled. \`${optionIn(copy)}.maxBytes\` raises the limit.`
  );
}

/** Returns a problem if the origin has removed messages that the bound kept waiting there. */
function overtakenProblem({ copy, origin, isHeldBack, position }: CopyInspection): string | undefined {
  const { config, firstSequence } = origin;
  if (!isHeldBack || config.retention !== 'limits' || firstSequence <= position + 1) return undefined;
  return (
    `The stream ${config.name} removed its sequences ${position + 1} to ${firstSequence - 1} while the partition stream ` +
    `was at its limit, so any of them that were for this handler will not run. Raise that stream's limits, or \`${optionIn(copy)}.maxBytes\`.`
  );
}

/**
 * Returns how long a message has waited while nothing was copied. A copy that is catching up, or that waits for its
 * handler to make room, is not stalled.
 */
function stalledFor({ copy, waiting, source, isHeldBack, lastSettledAt }: CopyInspection): number {
  if (!waiting || source.consumer?.paused || isHeldBack) return -Infinity;
  const startedAt = Math.max(Date.parse(copy.created), source.consumer?.resumedAt ?? 0);
  return copy.now - Math.max(storedAtOf(waiting), copy.lastStoredAt ?? 0, startedAt, lastSettledAt);
}

/**
 * Returns the problem of a recreated origin from which nothing is copied yet. If the server is skipping its messages,
 * the loss is reported instead.
 */
function notFollowedProblem({ copy, origin, waiting, recreation }: CopyInspection): string | undefined {
  if (!waiting || recreation?.loss) return undefined;
  return (
    `The stream ${origin.config.name} was made again, and its messages are not reaching the partition stream. The server ` +
    `should switch to it within two minutes. If it does not: ${recreateCopyAdvice(copy)}`
  );
}

function optionIn({ config }: StreamState): string {
  return optionOf(layoutOf(config));
}

function recreateCopyAdvice({ config }: StreamState): string {
  return `Once nothing is unsettled, stop the service, run \`nats stream rm ${config.name}\`, and start it with \`startAt: 'first'\`.`;
}

function stallProblem(found: CopyInspection, stallAfter: number): string | undefined {
  const { copy, origin, waiting } = found;
  if (!waiting) return undefined;
  const limit = isTooLarge(found, waiting) ? Math.min(stallAfter, SHORT_STALL) : stallAfter;
  if (stalledFor(found) < limit) return undefined;
  const { name } = origin.config;
  const { sequence, subject, headers } = waiting;
  const what =
    `The server is not copying the stream ${name}: nothing was copied for ${formatDuration(limit)}, and all keys wait ` +
    `behind ${show(subject)} at sequence ${sequence}.`;
  const removal = `save it with \`nats stream get ${name} ${sequence}\`, remove it with \`nats stream rmm ${name} ${sequence}\``;
  const instead = `\`${optionIn(copy)}.copy: false\` needs no copy.`;
  if (isTooLarge(found, waiting)) {
    const cause = `Its ${headerBytes(headers)} bytes of headers leave no room for the one that the server adds.`;
    return `${what} ${cause} To continue, ${removal}, and publish it again with smaller headers. ${instead}`;
  }
  const cause = copy.sourceError ? `The server says: ${copy.sourceError}.` : "The server's log may say why.";
  return (
    `${what} ${cause} After an election or a restart it resumes within two minutes. If it lasts, check the limits of ` +
    `${copy.config.name} and the server's free storage. If the log shows that this message is refused, ${removal}. ${instead}`
  );
}

/**
 * Returns true if the headers leave no room for `Nats-Stream-Source`, which the server adds. That header holds the
 * origin's name and sequence, the transform and, in newer versions, the subject.
 */
function isTooLarge({ copy }: CopyInspection, { stream, sequence, subject, headers }: MessageHead): boolean {
  const { src, dest } = copy.config.sources![0]!.subject_transforms![0]!;
  const added = `Nats-Stream-Source: ${stream} ${sequence} ${src} ${dest} ${subject}\r\n`;
  return headerBytes(headers) + Buffer.byteLength(added) > MAX_HEADER_BYTES;
}

function lossProblem({ copy, origin, records, recreation }: CopyInspection, { from, to, cause }: Loss): string {
  const { name } = origin.config;
  const { filter } = layoutOf(copy.config);
  const range = `sequences ${from} to ${to}`;
  const clear = `publish them again, and then clear this with \`${records.clearCommand}\``;
  if (cause === 'dropped') {
    return (
      `The server dropped some of the messages on ${filter} at ${range} of the stream ${name} while it copied them. ` +
      `Find those that were not handled, ${clear}. \`${optionIn(copy)}.copy: false\` needs no copy.`
    );
  }
  const hasContinued = !recreation || recreation.restart;
  return (
    `The stream ${name} was made again, and its messages at ${range} are not reaching the partition stream. ` +
    recreateCopyAdvice(copy) +
    (hasContinued ? ` Later messages were copied, and would run again; to avoid that, ${clear} instead.` : '')
  );
}
