const { HANDLERS } = require('../handlers.cjs');
const { DATABASE_LOSS_FAULTS } = require('./causes.cjs');

function* drained({ left }) {
  yield* left;
}

/** A worker exits when it is told to, and only then. It may fail to start only without a database or a cluster. */
function* alive({ eventsOf, wasHit }) {
  for (const { client, at } of eventsOf('hung')) yield `${client} had not exited at ${at}, long after SIGTERM`;
  for (const { client, from, at, status, wasReady } of eventsOf('died')) {
    const couldNotStart =
      wasHit([...DATABASE_LOSS_FAULTS, 'blackhole', 'worker-stop'], from, at, [client, 'postgres']) ||
      wasHit(['cluster-kill'], from, at);
    if (wasReady || !couldNotStart) yield `${client} ${wasReady ? 'died' : 'failed to start'} at ${at} (${status})`;
  }
}

function* replicas(view) {
  for (const { name, count } of view.replicas) if (count !== 3) yield `${name} has ${count} replica(s)`;
}

/** This check fails a run in which too little happened to prove anything. */
function* exercised({ eventsOf, jobs, settings }) {
  for (const client of new Set(eventsOf('bypass').map((event) => event.client))) yield `${client} bypassed the proxy`;
  if (eventsOf('fault').length === 0) yield 'no fault fired';
  if (eventsOf('published').length < (settings.rate * settings.seconds) / 2) yield 'most publishes failed';
  const all = [...jobs.values()];
  for (const handler of Object.keys(HANDLERS)) {
    const hasSucceeded = (job) => job.handler === handler && job.runs.some(({ succeeded }) => succeeded);
    if (!all.some(hasSucceeded)) yield `no ${handler} job succeeded`;
  }
  if (!all.some(({ bytes, runs }) => bytes && runs.length > 0)) yield 'no large job ran';
  if (!all.some(({ runs }) => runs.some(({ attempt }) => attempt > 1))) yield 'no job was retried';
  if (!all.some(({ deadLetters }) => deadLetters.length > 0)) yield 'no job became a dead letter';
}

module.exports = { checks: { drained, alive, replicas, exercised } };
