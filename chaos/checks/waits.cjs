// Works out when work waited and nothing ran. It uses only the jobs' history, and nothing that the transport reports.
const { CRON } = require('../handlers.cjs');
const { groupBy, keysOf } = require('./view.cjs');

/** Returns `{ name, from, to }` for each period in which work waited for a handler or for the outbox, and none of it ran. */
function idlePeriodsOf(view) {
  return [...ofHandlers(view), ofCron(view), ofOutbox(view)].flatMap(({ name, waits, runs }) =>
    idlePeriods(waits, runs).map((period) => ({ name, ...period })),
  );
}

function ofHandlers(view) {
  const before = new Map([...keysOf(view)].flatMap((jobs) => jobs.map((job, index) => [job, jobs[index - 1]])));
  const settings = view.eventsOf('timer-set').filter(({ result }) => result);
  const dueAt = new Map(settings.map(({ n, from, at, delay }) => [n, Math.max(at, from + delay)]));
  return [...groupBy(view.jobs.values(), ({ handler }) => handler)].map(([name, jobs]) => ({
    name,
    waits: jobs.flatMap((job) => waitsOf({ ...job, storedAt: dueAt.get(job.n) ?? job.storedAt }, before.get(job))),
    runs: jobs.flatMap(({ runs }) => runs.map(({ at, runningUntil }) => [at, runningUntil])),
  }));
}

/** A job waits for its first run, a timer from when it is due, and for its retries. It does not while it is a dead letter, or before its key's turn. */
function waitsOf({ storedAt, runs, deadLetters, brokenUntil }, before) {
  if (runs.length === 0 && deadLetters.length > 0) return [];
  const turnAt = before ? (before.runs.at(-1)?.runningUntil ?? Infinity) : -Infinity;
  const retries = runs.slice(1).flatMap((run, index) => {
    const last = runs[index];
    const isRetry = !last.succeeded && !brokenUntil && run.attempt >= last.attempt;
    return isRetry ? [[last.runningUntil, run.at]] : [];
  });
  return [[Math.max(storedAt, turnAt), runs[0]?.at ?? Infinity], ...retries];
}

function ofCron({ eventsOf }) {
  const ticks = eventsOf('tick');
  return {
    name: CRON.consumer,
    waits: ticks.map(({ from, earlyBy }) => [from + earlyBy, from]),
    runs: ticks.map(({ from, at }) => [from, at]),
  };
}

function ofOutbox({ jobs, sent }) {
  const sentAt = new Map(sent.map(({ run, storedAt }) => [run, storedAt]));
  const waits = [...jobs.values()].flatMap(({ effects, runs }) =>
    effects.map((effect) => {
      const { endedAt } = runs.find(({ by, run }) => `${by}/${run}` === effect.run) ?? {};
      return [endedAt, sentAt.get(effect.run) ?? Infinity];
    }),
  );
  return { name: 'outbox', waits, runs: sent.map(({ storedAt }) => [storedAt, storedAt]) };
}

/** Returns the periods that are inside a wait and outside every run. Both are pairs of times. */
function idlePeriods(waits, runs) {
  const steps = (pairs, field) =>
    pairs.flatMap(([from, to]) => [
      { at: from, [field]: 1 },
      { at: to, [field]: -1 },
    ]);
  const realWaits = waits.filter(([from, to]) => from < to);
  const periods = [];
  let waiting = 0;
  let running = 0;
  let from;
  for (const { at, wait = 0, run = 0 } of [...steps(realWaits, 'wait'), ...steps(runs, 'run')].sort(byTime)) {
    waiting += wait;
    running += run;
    if (waiting > 0 && running === 0) from ??= at;
    else if (from !== undefined) {
      if (at > from) periods.push({ from, to: at });
      from = undefined;
    }
  }
  return periods;
}

const byTime = (a, b) => (a.at === b.at ? 0 : a.at - b.at);

module.exports = { idlePeriodsOf };
