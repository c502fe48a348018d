const { ACK_WAIT, ATTEMPTS } = require('../handlers.cjs');
const {
  DATABASE_LOSS_FAULTS,
  ELECTION_TIME,
  SERVER_LOSS_FAULTS,
  SERVER_RESTART_FAULTS,
  WORKER_LOSS_FAULTS,
} = require('./causes.cjs');
const { describeRun, groupBy } = require('./view.cjs');

/** From this delivery on, a message can be suspected of causing a crash, and then waits in a queue to run alone. */
const CRASH_ISOLATION_FROM = 3;

/** Every acknowledged publish is in the stream, where its ack said, and no publish is there twice. */
function* stored({ stored: messages, eventsOf, jobs, wasHit }) {
  const copies = groupBy(messages, ({ id }) => id);
  for (const { id, sequence } of eventsOf('published').filter(({ queued }) => !queued)) {
    if (!copies.get(id)?.some((copy) => copy.sequence === sequence)) yield `publish ${id} is not at ${sequence}`;
  }
  for (const [id, same] of copies) {
    if (same.length > 1) yield `publish ${id} is stored at ${same.map(({ sequence }) => sequence).join(' and ')}`;
  }
  // A server that restarts forgets the ids of the messages that have left a work queue.
  for (const { n, sequence, at } of eventsOf('published').filter(({ queued }) => queued)) {
    const other = jobs.get(n).runs.find((run) => run.sequence !== sequence);
    if (other && !wasHit(SERVER_RESTART_FAULTS, -Infinity, at))
      yield `job ${n} was queued at ${other.sequence} and ${sequence}`;
  }
}

/** Every stored message has succeeded or is a dead letter. With a transaction, only a commit is a success. */
function* handled({ jobs }) {
  for (const job of jobs.values()) {
    const succeeded = job.options.transactional ? job.effects.length > 0 : job.runs.some((run) => run.succeeded);
    if (!succeeded && job.deadLetters.length === 0) yield `${job.name} neither succeeded nor is a dead letter`;
  }
}

/** The work queue holds no message that its handlers have finished or skipped. */
function* emptied({ queued }) {
  if (queued > 0) yield `the work queue still holds ${queued} message(s)`;
}

/** Handlers and dead letters have large payloads as they were published. */
function* intact({ jobs }) {
  for (const { name, runs, deadLetters } of jobs.values()) {
    if ([...runs, ...deadLetters].some(({ damaged }) => damaged)) yield `${name} has a damaged payload`;
  }
}

/** No message has two dead letters, and every dead letter has a documented cause. */
function* deadLetters(view) {
  for (const [message, same] of groupBy(view.deadLetters, ({ consumer, sequence }) => `${consumer} ${sequence}`)) {
    if (same.length > 1) yield `message ${message} has the dead letters ${same.map(({ id }) => id).join(' and ')}`;
  }
  for (const job of view.jobs.values()) {
    for (const deadLetter of job.deadLetters) {
      if (!hasCause(view, job, deadLetter))
        yield `${job.name} is a dead letter without a cause: ${deadLetter.reason}, ${deadLetter.error}`;
    }
  }
}

function hasCause({ wasHit }, job, { reason }) {
  const [from, to] = [job.runs[0]?.at ?? -Infinity, job.runs.at(-1)?.endedAt ?? Infinity];
  // The last redrive comes after the faults, so these jobs succeed then at the latest.
  if (job.brokenUntil || job.options.ordered?.onExhausted === 'park') return false;
  if (reason === 'crashed') return wasHit([...WORKER_LOSS_FAULTS, ...SERVER_LOSS_FAULTS], -Infinity, Infinity);
  if (reason === 'non-retryable') return Boolean(job.poison);
  if (reason !== 'exhausted' || !job.runs.some(({ attempt }) => attempt === ATTEMPTS)) return false;
  const hadNoDatabase = job.options.transactional && wasHit([...DATABASE_LOSS_FAULTS, 'worker-stop'], from, to);
  return !job.canSucceed || (hadNoDatabase && job.effects.length === 0);
}

/** Yields each pair of runs in which the second repeats the first. A retry or a redrive after a failure is not a repeat. */
function* repeatsOf({ jobs, eventsOf }) {
  const expiries = eventsOf('error').filter(({ message }) => message.startsWith('The leases could not be renewed'));
  // An ordered job that fails after its lease has expired does not use up an attempt.
  const failedWithoutLease = (run) =>
    expiries.some(({ by, at }) => by === run.by && Math.abs(at - run.endedAt) < ACK_WAIT);
  for (const job of jobs.values()) {
    for (const [index, again] of job.runs.entries()) {
      const first = job.runs.slice(0, index).findLast((earlier) => {
        if (earlier.succeeded || earlier.endedAt > again.at) return true;
        // A split batch and an open circuit breaker run a failed message again without using an attempt.
        if (job.options.batch || job.options.circuitBreaker) return false;
        if (job.brokenUntil || earlier.sequence !== again.sequence) return false;
        if ((job.options.ordered || job.options.group) && failedWithoutLease(earlier)) return false;
        return job.poison || earlier.attempt >= again.attempt;
      });
      if (first) yield { job, first, again };
    }
  }
}

/** A job runs again only after a fault that is a documented cause. A graceful shutdown is not one. */
function* once(view) {
  for (const { job, first, again } of repeatsOf(view)) {
    // This is the earliest time at which the first run's message can have been delivered.
    const deliveredAt = first.delivery >= CRASH_ISOLATION_FROM ? job.storedAt : first.at;
    const [from, to] = [deliveredAt - ACK_WAIT, again.at];
    const hasKnownCause =
      view.wasHit(WORKER_LOSS_FAULTS, from, to, [first.client, again.client]) ||
      view.wasHit(SERVER_LOSS_FAULTS, deliveredAt - ELECTION_TIME, to) ||
      (job.options.transactional && view.wasHit(DATABASE_LOSS_FAULTS, from, to)) ||
      (needsLease(job.options) && view.wasHit(['store-full'], from, to));
    if (!hasKnownCause) yield `${job.name} ran on ${describeRun(first)} and on ${describeRun(again)}`;
  }
}

const needsLease = ({ ordered, group, idempotency, transactional }) =>
  ordered || group || (idempotency && !transactional);

module.exports = { checks: { stored, handled, emptied, intact, letters: deadLetters, once }, repeatsOf };
