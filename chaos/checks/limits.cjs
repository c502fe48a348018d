const { ACK_WAIT, ATTEMPTS, HANDLERS } = require('../handlers.cjs');
const { ELECTION_TIME, SERVER_LOSS_FAULTS, WORKER_LOSS_FAULTS } = require('./causes.cjs');
const { describeRun, groupBy } = require('./view.cjs');

const { concurrency, rateLimit } = HANDLERS.grouped.options.group;
/** A start is counted a few round trips before it happens. */
const RATE_ACCURACY = 100;

const runsOf = ({ jobs }, handler) =>
  [...jobs.values()]
    .filter((job) => job.handler === handler)
    .flatMap(({ key, runs }) => runs.map((run) => ({ ...run, key })))
    .sort((a, b) => a.at - b.at);

/** A group runs at most `concurrency` jobs at once. Those of an owner that lost its lease in a fault do not count. */
function* groupConcurrency(view) {
  for (const [key, runs] of groupBy(runsOf(view, 'grouped'), (run) => run.key)) {
    let running = [];
    for (const run of runs) {
      running = [...running.filter(({ runningUntil }) => runningUntil > run.at), run];
      const counted = running.filter((other) => other.token === run.token || !mayHaveLostLease(view, other, run));
      if (counted.length > concurrency)
        yield `group ${key} had ${counted.length} jobs with that on ${describeRun(run)}`;
    }
  }
}

function mayHaveLostLease({ wasHit }, earlier, later) {
  const from = earlier.at - ACK_WAIT;
  return (
    wasHit(WORKER_LOSS_FAULTS, from, later.at, [earlier.client, later.client]) ||
    wasHit([...SERVER_LOSS_FAULTS, 'store-full'], earlier.at - ELECTION_TIME, later.at)
  );
}

/** A group starts at most `max` jobs in any period. A fault can hold up a counted start in each slot until the next period. */
function* groupRate(view) {
  for (const [key, runs] of groupBy(runsOf(view, 'grouped'), (run) => run.key)) {
    const allowed = rateLimit.max + concurrency;
    for (const [index, run] of runs.entries()) {
      const span = run.at - runs[index - allowed]?.at;
      if (span < rateLimit.per - RATE_ACCURACY) {
        yield `group ${key} started ${allowed + 1} jobs in ${Math.round(span)} ms, the last on ${describeRun(run)}`;
      }
    }
  }
}

/** During an outage, a worker calls the provider only until its breaker opens, and then once for each probe. */
function* breaker(view) {
  const { concurrency: slots, circuitBreaker } = HANDLERS.breaker.options;
  const runs = runsOf(view, 'breaker');
  for (const { from, at } of view.eventsOf('fault').filter(({ kind }) => kind === 'provider-outage')) {
    const allowed = slots + circuitBreaker.failures * ATTEMPTS + Math.ceil((at - from) / circuitBreaker.probeAfter);
    const during = runs.filter((run) => run.at > from && run.at < at && !run.succeeded);
    for (const [worker, calls] of groupBy(during, ({ by }) => by)) {
      if (calls.length > allowed)
        yield `${worker} called the provider ${calls.length} times in the outage from ${from}`;
    }
  }
}

module.exports = { checks: { 'group-concurrency': groupConcurrency, 'group-rate': groupRate, breaker } };
