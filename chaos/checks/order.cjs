const { describeRun, keysOf } = require('./view.cjs');

/** A worker that was frozen just after its lease check can still start the handler, this long after it resumes. */
const RESUME_TIME = 100;

/** A key's job starts only when the one before it is finished, and never after a later one has started. */
function* order(view) {
  for (const jobs of keysOf(view)) {
    for (const [index, job] of jobs.entries()) {
      const before = jobs[index - 1];
      const [start] = job.runs;
      if (!before || !start) continue;
      if (!wasFinished(before, start.at))
        yield `${job.name} started on ${describeRun(start)}, before job ${before.n} ended`;
    }
    yield* startsAfterLaterJobs(view, jobs);
  }
}

function wasFinished({ runs, deadLetters, options }, at) {
  const ended = runs.filter(({ endedAt }) => endedAt <= at);
  if (ended.some(({ succeeded }) => succeeded)) return true;
  if (options.ordered.onExhausted !== 'skip') return false;
  return deadLetters.some(({ reason }) => reason === 'crashed' || ended.length > 0);
}

function* startsAfterLaterJobs({ wasHit }, jobs) {
  const runs = jobs.flatMap((job) => job.runs.map((run) => ({ job, run }))).sort((a, b) => a.run.at - b.run.at);
  let furthest = runs[0];
  for (const { job, run } of runs) {
    if (job.position >= furthest.job.position) furthest = { job, run };
    else if (!(run.token < furthest.run.token && wasHit(['worker-stop'], run.at - RESUME_TIME, run.at, [run.client]))) {
      yield `${job.name} started on ${describeRun(run)}, after job ${furthest.job.n} on ${describeRun(furthest.run)}`;
    }
  }
}

module.exports = { checks: { order } };
