const { SERVER_RESTART_FAULTS } = require('./causes.cjs');
const { groupBy } = require('./view.cjs');

/** The history's clock and the wall clock are compared to about a millisecond. */
const CLOCK_ERROR = 5;
const LAST_TICK_AGE = 3000;

/**
 * A timer fires once and not early, unless it was cancelled or replaced in time, and then it does not fire. `handled`
 * checks that a firing reaches its handler.
 */
function* timers({ eventsOf, fired, wasHit }) {
  const firings = groupBy(fired, ({ n }) => n);
  const settings = eventsOf('timer-set');
  const changes = new Map([
    ...eventsOf('timer-cancelled').map((call) => [call.n, call]),
    ...settings.filter(({ n }) => n < 0).map((call) => [-call.n, call]),
  ]);
  for (const { n, from, at, delay, result: wasSet } of settings) {
    const [first, ...more] = firings.get(n) ?? [];
    const change = changes.get(n);
    const dueAt = from + delay;
    const isCancel = change?.type === 'timer-cancelled';
    const mustFire = wasSet && (!change || (isCancel && change.result === false) || change.from > at + delay);
    const mustNotFire = change?.result && (isCancel || change.at < dueAt);
    if (mustFire && !first) yield `timer ${n} did not fire`;
    if (mustNotFire && first) yield `timer ${n} fired, although it was ${isCancel ? 'cancelled' : 'replaced'} in time`;
    if (first?.storedAt < dueAt - CLOCK_ERROR) yield `timer ${n} fired ${Math.round(dueAt - first.storedAt)} ms early`;
    // A server that restarts forgets the send of a timer that has fired, so a retry of that send sets it again.
    if (more.length > 0 && !wasHit(SERVER_RESTART_FAULTS, from, at)) yield `timer ${n} fired ${more.length + 1} times`;
  }
}

/** Every second from the first tick until the end has one committed tick, in order, and no tick starts before it is due. */
function* cron({ ticks, eventsOf }) {
  for (const [index, dueAt] of ticks.entries()) {
    const before = ticks[index - 1];
    if (before && Date.parse(dueAt) - Date.parse(before) !== 1000) yield `the tick after ${before} is ${dueAt}`;
  }
  const [first] = eventsOf('tick');
  if (first && first.dueAt !== ticks[0])
    yield `the tick of ${first.dueAt} ran first, and ${ticks[0]} was committed first`;
  const last = eventsOf('tick').findLast(({ dueAt }) => dueAt === ticks.at(-1));
  const [drained] = eventsOf('drained');
  if (drained && !(last?.from + last?.earlyBy > drained.at - LAST_TICK_AGE)) yield `the ticks end at ${ticks.at(-1)}`;
  for (const { dueAt, earlyBy } of eventsOf('tick')) {
    if (earlyBy > CLOCK_ERROR) yield `the tick of ${dueAt} started ${earlyBy} ms early`;
  }
}

module.exports = { checks: { timers, cron } };
