const { ACK_WAIT } = require('../handlers.cjs');
const { describeRun, groupBy } = require('./view.cjs');

const LOSE_A_WORKER = ['worker-kill', 'worker-stop', 'blackhole'];
const LOSE_A_SERVER = ['server-kill', 'server-term', 'cluster-kill'];
const LOSE_THE_DATABASE = ['database-restart', 'database-cut', 'database-blackhole'];
/** How long after a server is back its groups may still be electing. */
const ELECTION = 10_000;
/** From this delivery on a message can be a crash suspect, and those wait in line to run alone. */
const SUSPECT_FROM = 3;

/** Every acknowledged publish is in the stream, where its ack said, and no publish is there twice. */
function* stored({ stored: messages, eventsOf }) {
  const copies = groupBy(messages, ({ id }) => id);
  for (const { id, sequence } of eventsOf('published')) {
    if (!copies.get(id)?.some((copy) => copy.sequence === sequence)) yield `publish ${id} is not at ${sequence}`;
  }
  for (const [id, same] of copies) {
    if (same.length > 1) yield `publish ${id} is stored at ${same.map(({ sequence }) => sequence).join(' and ')}`;
  }
}

/** Every stored message has succeeded or is a dead letter. With a transaction, only a commit is a success. */
function* handled({ jobs }) {
  for (const job of jobs.values()) {
    const succeeded = job.options.transactional ? job.effects.length > 0 : job.runs.some((run) => run.succeeded);
    if (!succeeded && job.letters.length === 0) yield `${job.name} neither succeeded nor is a dead letter`;
  }
}

/** No message has two letters, and a job that can succeed has none without a cause that the docs name. */
function* letters(view) {
  for (const [message, same] of groupBy(view.letters, ({ consumer, sequence }) => `${consumer} ${sequence}`)) {
    if (same.length > 1) yield `message ${message} has the letters ${same.map(({ id }) => id).join(' and ')}`;
  }
  for (const job of view.jobs.values()) {
    for (const letter of job.letters) {
      if (!hasCause(view, job, letter)) yield `${job.name} is a letter for no cause: ${letter.reason}, ${letter.error}`;
    }
  }
}

function hasCause({ wasHit }, job, { reason }) {
  const [from, to] = [job.runs[0]?.at ?? -Infinity, job.runs.at(-1)?.endedAt ?? Infinity];
  if (reason === 'parked') return job.options.ordered?.onExhausted === 'park';
  if (reason === 'crashed') return wasHit([...LOSE_A_WORKER, ...LOSE_A_SERVER], -Infinity, Infinity);
  if (reason === 'non-retryable') return Boolean(job.poison || job.brokenUntil);
  if (reason !== 'exhausted') return false;
  const hadNoDatabase = job.options.transactional && wasHit([...LOSE_THE_DATABASE, 'worker-stop'], from, to);
  return !job.canSucceed || (hadNoDatabase && job.effects.length === 0);
}

/** Pairs of one job's runs, of which the second repeats the first. A retry or a redrive after a failure does not. */
function* repeatsOf({ jobs, eventsOf }) {
  const lapses = eventsOf('error').filter(({ message }) => message.startsWith('The leases could not be renewed'));
  // An ordered job that fails under a lapsed lease spends no attempt.
  const failedInLapse = (run) => lapses.some(({ by, at }) => by === run.by && Math.abs(at - run.endedAt) < ACK_WAIT);
  for (const job of jobs.values()) {
    for (const [index, again] of job.runs.entries()) {
      const first = job.runs.slice(0, index).findLast((earlier) => {
        if (earlier.succeeded || earlier.endedAt > again.at) return true;
        if (job.brokenUntil || earlier.sequence !== again.sequence) return false;
        if (job.options.ordered && failedInLapse(earlier)) return false;
        return job.poison || earlier.attempt >= again.attempt;
      });
      if (first) yield { job, first, again };
    }
  }
}

/** A job runs again only after a fault that the docs name as a cause. A graceful restart is none. */
function* once(view) {
  const publishedAt = new Map(view.eventsOf('published').map(({ sequence, at }) => [sequence, at]));
  for (const { job, first, again } of repeatsOf(view)) {
    // The earliest that the first run's delivery can have come.
    const deliveredAt = (first.delivery >= SUSPECT_FROM && publishedAt.get(first.sequence)) || first.at;
    const [from, to] = [deliveredAt - ACK_WAIT, again.at];
    const isExcused =
      view.wasHit(LOSE_A_WORKER, from, to, [first.client, again.client]) ||
      view.wasHit(LOSE_A_SERVER, deliveredAt - ELECTION, to) ||
      (job.options.transactional && view.wasHit(LOSE_THE_DATABASE, from, to));
    if (!isExcused) yield `${job.name} ran on ${describeRun(first)} and on ${describeRun(again)}`;
  }
}

module.exports = { checks: { stored, handled, letters, once }, repeatsOf, LOSE_A_SERVER, LOSE_THE_DATABASE };
