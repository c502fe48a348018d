const { ACK_WAIT, CRON, STALL_AFTER } = require('../handlers.cjs');
const { SERVER_LOSS_FAULTS, WORKER_LOSS_FAULTS } = require('./causes.cjs');
const { groupBy } = require('./view.cjs');
const { idlePeriodsOf } = require('./waits.cjs');

/** Checks are a second apart, and a worker writes its progress note every two seconds. */
const DETECTION_TIME = 3000;
/** A longer pause between two checks means that the worker was frozen, and could not have said anything. */
const LONGEST_PAUSE = 2000;
const UNANSWERED = /^Consumer \S+ could not be read/;
/** How the problems begin that do not name a consumer. */
const OWN_PROBLEMS = {
  outbox: ['The outbox'],
  timer: ['The timers'],
  [CRON.consumer]: ['The tick of', 'The cron schedules'],
};

/** Returns the periods in which work waited and nothing ran for so long that health has to report it. */
const stallsOf = (view) => idlePeriodsOf(view).filter(({ from, to }) => to - from > STALL_AFTER + DETECTION_TIME);

/** Yields each series of one worker's checks during a stall that do not report it. Another handler's stall does not count. */
function* silencesOf(view) {
  const checksByWorker = groupBy(view.eventsOf('health'), ({ by }) => by);
  for (const { name, from, to } of stallsOf(view)) {
    for (const [worker, checks] of checksByWorker) {
      let series = [];
      const during = checks.filter((check) => check.from >= from && check.at <= to);
      for (const [index, check] of during.entries()) {
        if (reports(check, name)) continue;
        series.push(check);
        const next = during[index + 1];
        if (next && !reports(next, name) && next.from - check.at <= LONGEST_PAUSE) continue;
        yield { name, worker, from: series[0].from, to: check.from };
        series = [];
      }
    }
  }
}

/** No worker's health check stays silent about a stall. A lost delivery looks like a running job for its ack wait. */
function* health(view) {
  for (const { name, worker, from, to } of silencesOf(view)) {
    const workers = Array.from({ length: view.settings.workers }, (_, index) => `worker${index}`);
    const mayBeLost =
      view.wasHit([...WORKER_LOSS_FAULTS, 'cut'], from - ACK_WAIT, to, workers) ||
      view.wasHit(SERVER_LOSS_FAULTS, from - ACK_WAIT, to);
    if (to - from > STALL_AFTER + DETECTION_TIME + (mayBeLost ? ACK_WAIT : 0)) {
      yield `${name} was stalled, and ${worker} did not say so from ${from} for ${Math.round(to - from)} ms`;
    }
  }
}

/**
 * Only an overdue tick is reported by a warning. A read that fails counts for every handler, because a server that is cut
 * off still answers for the consumers that it led, with old counts.
 */
function reports({ problems, warnings = [] }, name) {
  const beginnings = ['NATS is disconnected', 'The transport is', `Consumer ${name} `, ...(OWN_PROBLEMS[name] ?? [])];
  const said = name === CRON.consumer ? [...problems, ...warnings] : problems;
  return said.some(
    (problem) => UNANSWERED.test(problem) || beginnings.some((beginning) => problem.startsWith(beginning)),
  );
}

module.exports = { checks: { health }, silencesOf, stallsOf };
