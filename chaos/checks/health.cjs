const { STALL_AFTER } = require('../handlers.cjs');
const { groupBy } = require('./view.cjs');
const { idlePeriodsOf } = require('./waits.cjs');

/** Checks are a second apart, and a worker writes its progress note every two seconds. */
const DETECTION_TIME = 3000;
/** A longer pause between two checks means that the worker was frozen, and could not have said anything. */
const LONGEST_PAUSE = 2000;

/** Returns the periods in which work waited and nothing ran for so long that health has to report it. */
const stallsOf = (view) => idlePeriodsOf(view).filter(({ from, to }) => to - from > STALL_AFTER + DETECTION_TIME);

/** No worker's health check stays silent about a stall. Being down because of another handler does not count. */
function* health(view) {
  const checksByWorker = groupBy(view.eventsOf('health'), ({ by }) => by);
  for (const { name, from, to } of stallsOf(view)) {
    for (const [worker, checks] of checksByWorker) {
      const during = checks.filter((check) => check.from >= from && check.at <= to);
      const silence = longestSilence(during, name);
      if (silence > STALL_AFTER + DETECTION_TIME) {
        yield `${name} was stalled from ${from} to ${to}, and ${worker} did not say so for ${Math.round(silence)} ms`;
      }
    }
  }
}

function longestSilence(checks, name) {
  let longest = 0;
  let since;
  for (const [index, check] of checks.entries()) {
    if (reports(check, name) || check.from - checks[index - 1]?.at > LONGEST_PAUSE) since = undefined;
    if (reports(check, name)) continue;
    since ??= check.from;
    longest = Math.max(longest, check.from - since);
  }
  return longest;
}

function reports({ problems }, name) {
  const subject = name === 'outbox' ? 'The outbox relay|The database' : `Consumer ${name} `;
  return problems.some((problem) => new RegExp(`^(${subject}|NATS is disconnected|The transport is)`).test(problem));
}

module.exports = { checks: { health }, stallsOf };
