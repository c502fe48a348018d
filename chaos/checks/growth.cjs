const { groupBy } = require('./view.cjs');

const ALLOWED_GROWTH = { heap: 300 * 2 ** 10, timers: 15, subscriptions: 15 };
const GROW_WITH_WORK = ['total', 'heap', 'timers'];
const MIN_SAMPLES = 12;
/** A worker remembers this many finished messages for each consumer, in about this many bytes each. */
const RECORD = { messages: 16_384, bytes: 20 };

/**
 * Returns each process's level in each quarter of the soak. `heap` is the `total` without two things that grow slowly towards a
 * bound: V8's compiled `code`, and the `record` of finished messages. V8 leaves its deoptimization data and its lists of
 * dependent code out of `code`, so `heap` still rises with those, except with `--no-jit`.
 */
function levelsOf(view) {
  const byClient = [...groupBy(view.eventsOf('sample'), ({ client }) => client)];
  const enough = byClient.filter(([, samples]) => samples.length >= MIN_SAMPLES);
  return enough.flatMap(([client, rawSamples]) => {
    const recordAt = recordSizeOf(view, client);
    const samples = rawSamples.map((sample) => {
      const record = recordAt(sample.at);
      return { ...sample, record, heap: sample.total - sample.code - record };
    });
    const quarter = (index) => samples.slice((samples.length * index) / 4, (samples.length * (index + 1)) / 4);
    return ['total', 'heap', 'code', 'record', 'timers', 'subscriptions'].map((measure) => {
      // Messages in flight add megabytes and hundreds of timers, so only the lowest value shows what stays.
      const level = GROW_WITH_WORK.includes(measure) ? (values) => Math.min(...values) : median;
      const quarters = [0, 1, 2, 3].map((index) => level(quarter(index).map((sample) => sample[measure])));
      return { client, measure, quarters };
    });
  });
}

/** Returns a function that estimates the size of the worker's records of finished messages at a time. */
function recordSizeOf({ jobs }, client) {
  const handlers = [...groupBy(jobs.values(), ({ handler }) => handler).values()].map((own) => {
    const { ordered, group } = own[0].options;
    const runs = own.flatMap((job) => job.runs.filter((run) => run.client === client && run.succeeded));
    return { runs, capacity: RECORD.messages * ((ordered ?? group)?.partitions ?? 1) };
  });
  const countAt = (at, { runs, capacity }) => Math.min(capacity, runs.filter(({ endedAt }) => endedAt < at).length);
  return (at) => RECORD.bytes * handlers.reduce((sum, handler) => sum + countAt(at, handler), 0);
}

function median(values) {
  return values.sort((a, b) => a - b)[values.length >> 1];
}

/** The first quarter is left out, and for the heap the first half, because each kind of fault has to warm up its own code. */
function flat(measure) {
  return function* (view) {
    if (!view.settings.soak) return;
    const levels = levelsOf(view).filter((level) => level.measure === measure);
    if (levels.length <= view.settings.workers) yield 'a process reported too few samples';
    for (const { client, quarters } of levels) {
      const [, second, third, last] = quarters;
      const early = measure === 'heap' ? third : second;
      if (last > early + ALLOWED_GROWTH[measure]) yield `${client} went from ${early} to ${last}`;
    }
  };
}

const checks = Object.fromEntries(Object.keys(ALLOWED_GROWTH).map((measure) => [`flat-${measure}`, flat(measure)]));

module.exports = { checks, levelsOf };
