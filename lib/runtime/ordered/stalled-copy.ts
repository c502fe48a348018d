import type { Broker, StreamState } from '../../broker/broker.js';
import { layoutOf } from '../../ordering/layout.js';
import { originSequence } from '../../ordering/sourced-message.js';
import { NANOS_PER_MILLI } from '../../util/duration.js';

/** Three of the heartbeats that a copy gets from its origin. */
const STALLED_AFTER = 3000;
/** A new leader looks stalled until it has reached the origin, and must not be deposed meanwhile. */
const NEW_LEADER_GRACE = 5000;

/** A partition stream that has lost touch with its origin reports neither lag nor an error, so the origin is asked. */
export async function stallProblem(broker: Broker, copy: StreamState): Promise<string | undefined> {
  // A sourcing consumer is watched in other ways.
  if (copy.config.sources![0]!.consumer || copy.now - Date.parse(copy.created) < STALLED_AFTER) return undefined;
  if (copy.origins.every(({ silence }) => silence < STALLED_AFTER)) return undefined;
  const storedAt = await uncopiedSince(broker, copy);
  if (storedAt === undefined || copy.now - storedAt < STALLED_AFTER) return undefined;
  const { origin } = layoutOf(copy.config);
  return `The stream ${origin} has messages that the server is not copying, as after an election. It resumes by itself.`;
}

/**
 * Gives a check that rejects if the copy has stalled. Its leader takes up to 20 seconds to notice that, and 40 more if it
 * then asks during an election. A new leader asks at once.
 */
export function reviver(broker: Broker): (copy: StreamState) => Promise<void> {
  let lastStepDown = -Infinity;
  return async (copy) => {
    const problem = await stallProblem(broker, copy);
    if (!problem) return;
    if (copy.config.num_replicas > 1 && copy.now - lastStepDown >= NEW_LEADER_GRACE) {
      lastStepDown = copy.now;
      broker.signal(`$JS.API.STREAM.LEADER.STEPDOWN.${copy.config.name}`);
    }
    throw new Error(problem);
  };
}

/** When the origin stored a message that the copy lacks, in milliseconds. */
async function uncopiedSince(broker: Broker, copy: StreamState): Promise<number | undefined> {
  const { origin, filter } = layoutOf(copy.config);
  const { opt_start_seq: start = 1, opt_start_time: startTime } = copy.config.sources![0]!;
  const newest = copy.messages > 0 ? await broker.read(copy.config.name, { seq: copy.lastSequence }) : undefined;
  // Where a start time falls is not known, so until the first copy only the last message can tell.
  const query =
    !newest && startTime
      ? { last_by_subj: filter }
      : { next_by_subj: filter, seq: newest ? originSequence(newest.headers) + 1 : start };
  const waiting = await broker.read(origin, query);
  if (!waiting) return undefined;
  const storedAt = Number(waiting.storedAt) / NANOS_PER_MILLI;
  return startTime && storedAt < Date.parse(startTime) ? undefined : storedAt;
}
