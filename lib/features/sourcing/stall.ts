import { formatDuration } from '../../util/duration.js';
import { problemsOf } from './problems.js';
import type { SourceInspection } from './inspect.js';

export const DEFAULT_COPY_STALL = 30_000;
/** The time allowed for a confirmation. A sourcing consumer learns what was copied a second or two later. */
const CONFIRMATION_TIME = 5000;

/** Returns a source's problems. If it has none but copies nothing, returns that stall as the problem. */
export function problemsOrStall(found: SourceInspection, stallAfter = DEFAULT_COPY_STALL): string[] {
  const problems = problemsOf(found);
  if (problems.length > 0 || !isStalled(found, stallAfter)) return problems;
  const { link } = found;
  return [
    `Messages of the origin ${link.originLabel} wait, and nothing was copied for ${formatDuration(stallAfter)}. Check ` +
      `the limits of ${link.stream} and the server's free storage. The server's log shows whether it refuses the next ` +
      'message, as it does one with nearly 64 KB of headers.',
  ];
}

/** Uses only counts and times, because a service may have no permission to read the origin's messages. */
function isStalled({ link, copy, origin, consumer, state }: SourceInspection, stallAfter: number): boolean {
  // A mirror is never reported, because it stores the origin's times, and would look idle while it catches up.
  if (!copy || !origin?.messages || link.isMirror) return false;
  const quietSince = Math.max(copy.lastStoredAt ?? 0, Date.parse(copy.created), consumer?.resumedAt ?? 0);
  if (copy.now - quietSince < stallAfter) return false;
  if (!consumer) return state.lag > 0;
  if (consumer.paused || consumer.config.replay_policy === 'original') return false;
  // The consumer's count is not enough, because it includes a message that arrived a moment ago.
  const hasWaited =
    state.lag > 0 || origin.now - (origin.lastStoredAt ?? Infinity) >= Math.max(stallAfter, CONFIRMATION_TIME);
  return hasWaited && consumer.lag + consumer.unsettled > 0;
}
