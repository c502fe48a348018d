const { HANDLERS } = require('../handlers.cjs');

function groupBy(items, keyOf) {
  const groups = new Map();
  for (const item of items) {
    const key = keyOf(item);
    if (groups.has(key)) groups.get(key).push(item);
    else groups.set(key, [item]);
  }
  return groups;
}

/**
 * Joins a run's history and its final state for the checks. A job is one `n`, with the messages that carry it (two, if
 * it was published twice on purpose), its runs, its dead letters and its committed effects.
 */
function viewOf(run) {
  const events = groupBy(run.events, ({ type }) => type);
  const eventsOf = (type) => events.get(type) ?? [];
  const ends = new Map(eventsOf('end').map((end) => [`${end.by}/${end.run}`, end]));
  const runs = eventsOf('start').map((start) => {
    const end = ends.get(`${start.by}/${start.run}`);
    const [client] = start.by.split('.');
    return { ...start, client, endedAt: end?.at ?? Infinity, succeeded: Boolean(end && !end.error) };
  });
  const [runsOf, deadLettersOf, effectsOf] = [runs, run.deadLetters, run.effects].map((all) =>
    groupBy(all, ({ n }) => n),
  );
  const jobs = new Map();
  for (const [n, messages] of groupBy(run.stored, (message) => message.n)) {
    const [job] = messages;
    jobs.set(n, {
      ...job,
      options: HANDLERS[job.handler].options,
      name: `job ${n} (${job.handler}, key ${job.key}, sequence ${job.sequence})`,
      canSucceed: !job.poison && !(job.failures > 100),
      runs: runsOf.get(n) ?? [],
      deadLetters: deadLettersOf.get(n) ?? [],
      effects: effectsOf.get(n) ?? [],
    });
  }
  const faults = eventsOf('fault');
  return {
    ...run,
    eventsOf,
    jobs,
    /** Returns true if such a fault was active between the two times. Without `targets`, any target counts. */
    wasHit: (kinds, from, to, targets) =>
      faults.some(
        (fault) =>
          kinds.includes(fault.kind) &&
          fault.from <= to &&
          fault.at >= from &&
          (targets?.includes(fault.target) ?? true),
      ),
  };
}

const describeRun = ({ by, at, attempt, delivery }) => `${by} at ${at} (attempt ${attempt}, delivery ${delivery})`;

module.exports = { describeRun, groupBy, viewOf };
