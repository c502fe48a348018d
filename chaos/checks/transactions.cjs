const { QUERY_TIMEOUT, SLOW_QUERY } = require('../handlers.cjs');
const { groupBy } = require('./view.cjs');

/** A job is committed at most once, and never from a run that failed. `handled` checks "at least once". */
function* effects({ jobs, eventsOf }) {
  const freezes = eventsOf('fault').filter(({ kind }) => kind === 'worker-stop');
  for (const { name, runs, effects: committed, slowQuery } of jobs.values()) {
    const outlasted =
      slowQuery && runs.some((run) => run.attempt === 1 && run.succeeded && !missedTimeout(run, freezes));
    if (outlasted) yield `${name} has a query that did not time out`;
    if (committed.length > 1) yield `${name} has effects from ${committed.map(({ run }) => run).join(' and ')}`;
    for (const effect of committed) {
      const isOfSuccess = runs.some(({ by, run, succeeded }) => succeeded && `${by}/${run}` === effect.run);
      if (!isOfSuccess) yield `${name} has an effect from ${effect.run}, which did not succeed`;
    }
  }
}

/**
 * The query's timeout is a timer in the worker. A worker that is frozen from before the timeout until the query has ended
 * can read the result first.
 */
function missedTimeout({ client, at, endedAt }, freezes) {
  return freezes.some(
    (freeze) =>
      freeze.target === client &&
      freeze.at >= at + SLOW_QUERY &&
      freeze.from < endedAt &&
      freeze.at - freeze.from >= SLOW_QUERY - QUERY_TIMEOUT,
  );
}

/** A key's effects are its first jobs, in the stream's order, with none left out. */
function* effectOrder({ jobs, effects: committed }) {
  yield* outOfOrder(jobs, committed, 'effect');
}

/** Each committed run's message is in the stream once, in its key's order, and no other message is. */
function* outbox({ jobs, effects: committed, sent }) {
  const copies = groupBy(sent, ({ run }) => run);
  for (const { n, run } of committed) {
    const count = copies.get(run)?.length ?? 0;
    if (count !== 1) yield `job ${n} was committed by ${run}, and its message is in the stream ${count} times`;
  }
  const runs = new Set(committed.map(({ run }) => run));
  for (const { n, run } of sent) if (!runs.has(run)) yield `job ${n} has a message from ${run}, which was rolled back`;
  yield* outOfOrder(jobs, sent, 'outgoing message');
}

function* outOfOrder(jobs, rows, what) {
  const keyOf = ({ handler, key }) => `${handler} ${key}`;
  const isOrdered = (job) => job?.options.ordered && job.options.transactional;
  const expected = groupBy([...jobs.values()].filter(isOrdered), keyOf);
  for (const [key, actual] of groupBy(rows.map(({ n }) => jobs.get(n)).filter(isOrdered), keyOf)) {
    const index = actual.findIndex((job, place) => job !== expected.get(key)[place]);
    if (index >= 0) yield `the ${what} of ${actual[index].name} is out of order, at position ${index + 1} of its key`;
  }
}

module.exports = { checks: { effects, 'effect-order': effectOrder, outbox } };
