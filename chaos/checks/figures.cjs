const { LOSE_A_SERVER, repeatsOf } = require('./delivery.cjs');
const { groupBy } = require('./view.cjs');

const countBy = (items, keyOf) =>
  Object.fromEntries([...groupBy(items, keyOf)].map(([key, same]) => [key, same.length]).sort());

/** What happened, as groups of counts that can be added up over runs. */
exports.figuresOf = function figuresOf(view) {
  const { eventsOf, jobs, wasHit } = view;
  const healthy = [...jobs.values()].filter(({ canSucceed }) => canSucceed);
  const [[calm], [drained]] = [eventsOf('calm'), eventsOf('drained')];
  return {
    messages: {
      acknowledged: eventsOf('published').length,
      unacknowledged: eventsOf('unpublished').length,
      runs: eventsOf('start').length,
      'runs during faults': eventsOf('start').filter(({ at }) => at < calm?.at).length,
      commits: view.effects.length,
      redriven: eventsOf('redriven').reduce((sum, { count }) => sum + count, 0),
    },
    faults: countBy(eventsOf('fault'), ({ kind }) => kind),
    'second runs': countBy([...repeatsOf(view)], ({ job }) => job.handler),
    letters: countBy(view.letters, ({ reason }) => reason),
    'letters of healthy jobs': countBy(
      healthy.flatMap(({ letters }) => letters.filter(({ reason }) => reason === 'crashed' || reason === 'exhausted')),
      ({ reason }) => reason,
    ),
    starts: {
      all: eventsOf('ready').length,
      'with a server down': eventsOf('ready').filter(({ from, at }) => wasHit(LOSE_A_SERVER, from, at)).length,
      failed: eventsOf('died').filter(({ wasReady }) => !wasReady).length,
    },
    seconds: { draining: calm && drained ? (drained.at - calm.at) / 1000 : 0 },
  };
};
