const { ADAPTERS, STALL_AFTER } = require('../handlers.cjs');
const { SERVER_LOSS_FAULTS } = require('./causes.cjs');
const { repeatsOf } = require('./delivery.cjs');
const { silencesOf, stallsOf } = require('./health.cjs');
const { groupBy } = require('./view.cjs');

const countBy = (items, keyOf) =>
  Object.fromEntries([...groupBy(items, keyOf)].map(([key, same]) => [key, same.length]).sort());

const adapterOf = (worker) => ADAPTERS[/\d+/.exec(worker) % ADAPTERS.length];

/** Returns a summary of the run, as groups of counts that can be added up over several runs. */
exports.figuresOf = function figuresOf(view) {
  const { eventsOf, jobs, wasHit } = view;
  const healthy = [...jobs.values()].filter(({ canSucceed }) => canSucceed);
  const [faultsEnded] = eventsOf('faults-ended');
  const [drained] = eventsOf('drained');
  return {
    messages: {
      acknowledged: eventsOf('published').length,
      'failed publishes': eventsOf('unpublished').length,
      large: [...jobs.values()].filter(({ bytes }) => bytes).length,
      runs: eventsOf('start').length,
      'runs during faults': eventsOf('start').filter(({ at }) => at < faultsEnded?.at).length,
      redriven: eventsOf('redriven').reduce((sum, { count }) => sum + count, 0),
    },
    commits: countBy(view.effects, ({ run }) => adapterOf(run)),
    'query timeouts': countBy(
      eventsOf('end').filter(({ error }) => error?.includes('Query read timeout')),
      ({ by }) => adapterOf(by),
    ),
    timers: {
      set: eventsOf('timer-set').filter(({ result }) => result).length,
      cancelled: eventsOf('timer-cancelled').filter(({ result }) => result).length,
      fired: view.fired.length,
      'cron ticks': view.ticks.length,
    },
    stalls: { all: stallsOf(view).length },
    'silent health during a stall': countBy(
      [...silencesOf(view)].filter(({ from, to }) => to - from > STALL_AFTER),
      ({ from, to }) => `up to ${Math.ceil((to - from) / 2000) * 2} s`,
    ),
    faults: countBy(eventsOf('fault'), ({ kind }) => kind),
    'second runs': countBy([...repeatsOf(view)], ({ job }) => job.handler),
    'dead letters': countBy(view.deadLetters, ({ reason }) => reason),
    'dead letters of healthy jobs': countBy(
      healthy.flatMap(({ deadLetters }) =>
        deadLetters.filter(({ reason }) => reason === 'crashed' || reason === 'exhausted'),
      ),
      ({ reason }) => reason,
    ),
    starts: {
      all: eventsOf('ready').length,
      'with a server down': eventsOf('ready').filter(({ from, at }) => wasHit(SERVER_LOSS_FAULTS, from, at)).length,
      failed: eventsOf('died').filter(({ wasReady }) => !wasReady).length,
    },
    seconds: { draining: faultsEnded && drained ? (drained.at - faultsEnded.at) / 1000 : 0 },
  };
};
