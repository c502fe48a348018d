const { groupBy } = require('./view.cjs');

const ALLOWED_GROWTH = { heap: 3 * 2 ** 20, timers: 15, subscriptions: 15 };
const MIN_SAMPLES = 12;

/** Returns each process's median in each quarter of the soak. */
function levelsOf({ eventsOf }) {
  const byClient = [...groupBy(eventsOf('sample'), ({ client }) => client)];
  const enough = byClient.filter(([, samples]) => samples.length >= MIN_SAMPLES);
  return Object.keys(ALLOWED_GROWTH).flatMap((measure) =>
    enough.map(([client, samples]) => {
      const quarter = (index) => samples.slice((samples.length * index) / 4, (samples.length * (index + 1)) / 4);
      const quarters = [0, 1, 2, 3].map((index) => median(quarter(index).map((sample) => sample[measure])));
      return { client, measure, quarters };
    }),
  );
}

function median(values) {
  return values.sort((a, b) => a - b)[values.length >> 1];
}

/** The first quarter is left out, as code is still being compiled and caches filled. */
function flat(measure) {
  return function* (view) {
    if (!view.settings.soak) return;
    const levels = levelsOf(view).filter((level) => level.measure === measure);
    if (levels.length <= view.settings.workers) yield 'a process reported too few samples';
    for (const { client, quarters } of levels) {
      const [, early, , late] = quarters;
      if (late > early + ALLOWED_GROWTH[measure]) yield `${client} went from ${early} to ${late}`;
    }
  };
}

const checks = Object.fromEntries(Object.keys(ALLOWED_GROWTH).map((measure) => [`flat-${measure}`, flat(measure)]));

module.exports = { checks, levelsOf };
