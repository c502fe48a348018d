const { ACK_WAIT } = require('../handlers.cjs');
const { describeRun, groupBy } = require('./view.cjs');

const LOSE_A_WORKER = ['worker-kill', 'worker-stop', 'blackhole'];
const LOSE_A_SERVER = ['server-kill', 'server-term', 'cluster-kill'];
const LOSE_THE_DATABASE = ['database-restart', 'database-cut', 'database-blackhole'];
/** How long after a server is back its groups may still be electing. */
const ELECTION = 10_000;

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
function* repeatsOf({ jobs }) {
  for (const job of jobs.values()) {
    for (const [index, again] of job.runs.entries()) {
      const first = job.runs.slice(0, index).findLast((earlier) => {
        if (earlier.succeeded || earlier.endedAt > again.at) return true;
        return !job.brokenUntil && earlier.sequence === again.sequence && earlier.attempt >= again.attempt;
      });
      if (first) yield { job, first, again };
    }
  }
}

/** A job runs again only after a fault that the docs name as a cause. A graceful restart is none. */
function* once(view) {
  for (const { job, first, again } of repeatsOf(view)) {
    const [from, to] = [first.at - ACK_WAIT, again.at];
    const isExcused =
      view.wasHit(LOSE_A_WORKER, from, to, [first.client, again.client]) ||
      view.wasHit(LOSE_A_SERVER, first.at - ELECTION, to) ||
      (job.options.transactional && view.wasHit(LOSE_THE_DATABASE, from, to));
    if (!isExcused) yield `${job.name} ran on ${describeRun(first)} and on ${describeRun(again)}`;
  }
}

module.exports = { checks: { stored, handled, letters, once }, repeatsOf, LOSE_A_SERVER, LOSE_THE_DATABASE };
