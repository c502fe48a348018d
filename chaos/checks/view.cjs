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
 * it was published twice on purpose), its runs, its dead letters and its committed effects. A run that was killed has no
 * `endedAt`, and is `runningUntil` the last event of its process.
 */
function viewOf(run) {
  const events = groupBy(run.events, ({ type }) => type);
  const eventsOf = (type) => events.get(type) ?? [];
  const ends = new Map(eventsOf('end').map((end) => [`${end.by}/${end.run}`, end]));
  const lastSeen = new Map(run.events.map(({ by, at }) => [by, at]));
  const runs = eventsOf('start').map((start) => {
    const end = ends.get(`${start.by}/${start.run}`);
    const [client] = start.by.split('.');
    const times = { endedAt: end?.at ?? Infinity, runningUntil: end?.at ?? lastSeen.get(start.by) };
    return { ...start, client, ...times, error: end?.error, succeeded: Boolean(end && !end.error) };
  });
  const [runsOf, deadLettersOf, effectsOf] = [runs, run.deadLetters, run.effects].map((all) =>
    groupBy(all, ({ n }) => n),
  );
  const queued = eventsOf('published').flatMap(({ queued: job, n, sequence }) =>
    job ? { ...job, sequence: Math.min(sequence, ...(runsOf.get(n) ?? []).map((each) => each.sequence)) } : [],
  );
  const publishedAt = new Map(eventsOf('published').map(({ id, at }) => [id, at]));
  const all = [...run.stored, ...queued.sort((a, b) => a.sequence - b.sequence), ...run.fired];
  const jobs = new Map();
  for (const [n, messages] of groupBy(all, (message) => message.n)) {
    const [job] = messages;
    jobs.set(n, {
      ...job,
      options: HANDLERS[job.handler].options,
      name: `job ${n} (${job.handler}, key ${job.key}, sequence ${job.sequence})`,
      position: job.version ?? job.sequence,
      storedAt: job.storedAt ?? publishedAt.get(job.id),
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

/** Returns the jobs of each key of the ordered handlers, in the order in which they have to run. */
function keysOf({ jobs }) {
  const ordered = [...jobs.values()].filter(({ options }) => options.ordered).sort((a, b) => a.position - b.position);
  return groupBy(ordered, ({ handler, key }) => `${handler} ${key}`).values();
}

const describeRun = ({ by, at, attempt, delivery }) => `${by} at ${at} (attempt ${attempt}, delivery ${delivery})`;

module.exports = { describeRun, groupBy, keysOf, viewOf };
