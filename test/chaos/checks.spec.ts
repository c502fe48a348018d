import { check } from '../../chaos/checks/index.cjs';

type Row = Record<string, unknown>;

/** Job `n` is stored at sequence `n`, and its publish was acknowledged. */
const jobs = (handler: string, count = 1) =>
  Array.from({ length: count }, (_, index) => ({
    id: index + 1,
    n: index + 1,
    sequence: index + 1,
    handler,
    key: 'k',
    storedAt: 1,
  }));

/** A run is known by the time at which it starts. */
const run = (n: number, at: number, { by = 'worker0.1', lasts = 1, error = '', attempt = 1, delivery = 1 } = {}) => [
  { type: 'start', by, run: at, n, at, sequence: n, attempt, delivery },
  { type: 'end', by, run: at, at: at + lasts, error },
];
const fault = (kind: string, target: string, at: number) => ({ type: 'fault', kind, target, from: at, at: at + 1 });
const commit = (n: number, at: number) => ({ n, run: `worker0.1/${at}` });
const deadLetter = (id: string) => ({ id, n: 1, consumer: 'plain', sequence: 1, reason: 'non-retryable' });

const NOTHING = {
  stored: [],
  deadLetters: [],
  effects: [],
  fired: [],
  ticks: [],
  left: [],
  replicas: [],
  settings: {},
};

/** Returns the checks that fail, except `exercised`, which needs a whole run. */
function failed(stored: Row[], events: Row[], state: Row = {}) {
  const published = stored.map((job) => ({ ...job, type: 'published', at: 1 }));
  const { violations } = check({
    ...NOTHING,
    sent: state.effects ?? [],
    stored,
    events: [...published, ...events],
    ...state,
  });
  return Object.keys(violations).filter((name) => name !== 'exercised');
}

describe("the chaos run's checker", () => {
  it('requires each acknowledged publish stored, and then handled or a dead letter', () => {
    const poison = [{ ...jobs('plain')[0], poison: true }];
    const failure = run(1, 10, { error: 'no' });
    expect(failed(jobs('plain'), run(1, 10))).toEqual([]);
    expect(failed(jobs('plain'), [], { stored: [] })).toEqual(['stored']);
    expect(failed(poison, failure)).toEqual(['handled']);
    expect(failed(poison, failure, { deadLetters: [deadLetter('a')] })).toEqual([]);
    expect(failed(poison, failure, { deadLetters: [deadLetter('a'), deadLetter('b')] })).toEqual(['letters']);
    expect(failed(jobs('plain'), failure, { deadLetters: [deadLetter('a')] })).toEqual(['letters']);
  });

  it("excuses a second run by its worker's death, and not by a graceful restart or another worker's death", () => {
    const twice = [...run(1, 10), ...run(1, 30, { by: 'worker1.1' })];
    expect(failed(jobs('plain'), [...twice, fault('worker-kill', 'worker0', 20)])).toEqual([]);
    expect(failed(jobs('plain'), [...twice, fault('worker-term', 'worker0', 20)])).toEqual(['once']);
    expect(failed(jobs('plain'), [...twice, fault('worker-kill', 'worker2', 20)])).toEqual(['once']);
  });

  it('looks back to the publish for the cause of a second run only where a crash suspect can have waited that long', () => {
    const twice = (delivery: number) => [...run(1, 60_000, { delivery }), ...run(1, 61_000, { by: 'worker1.1' })];
    const killed = fault('server-kill', 'nats0', 20);
    expect(failed(jobs('plain'), [...twice(3), killed])).toEqual([]);
    expect(failed(jobs('plain'), [...twice(1), killed])).toEqual(['once']);
    expect(failed(jobs('plain'), [...twice(3), fault('worker-term', 'worker0', 20)])).toEqual(['once']);
  });

  it('takes a run after a failure for a retry only if it is a new attempt, or a lease had expired', () => {
    const failure = run(1, 10, { error: 'no' });
    const expiry = { type: 'error', by: 'worker0.1', at: 12, message: 'The leases could not be renewed in time' };
    const poison = [{ ...jobs('plain')[0], poison: true }];
    expect(failed(jobs('ordered'), [...failure, ...run(1, 30, { attempt: 2 })])).toEqual([]);
    expect(failed(jobs('ordered'), [...failure, ...run(1, 30)])).toEqual(['once']);
    expect(failed(jobs('ordered'), [...failure, expiry, ...run(1, 30)])).toEqual([]);
    expect(failed(jobs('ordered'), [...run(1, 10), expiry, ...run(1, 30)])).toEqual(['once']);
    expect(failed(poison, [...failure, ...run(1, 30, { attempt: 2 })])).toEqual(['once']);
  });

  it("requires a key's jobs one after the other, with no step back whatever was killed", () => {
    const two = jobs('ordered', 2);
    const killed = fault('worker-kill', 'worker0', 25);
    expect(failed(two, [...run(1, 10), ...run(2, 20)])).toEqual([]);
    expect(failed(two, [...run(1, 10, { lasts: 15 }), ...run(2, 20)])).toEqual(['order']);
    expect(failed(two, [...run(1, 10), ...run(2, 20), killed, ...run(1, 30)])).toEqual(['order']);
  });

  it('requires one commit for each transactional job, in order, with its outgoing message', () => {
    const [two, events] = [jobs('ledger', 2), [...run(1, 10), ...run(2, 20)]];
    const effects = [commit(1, 10), commit(2, 20)];
    expect(failed(two, events, { effects })).toEqual([]);
    expect(failed(two, events, { effects: effects.slice(0, 1) })).toEqual(['handled']);
    expect(failed(two, events, { effects: [...effects].reverse(), sent: effects })).toEqual(['effect-order']);
    expect(failed(two, events, { effects, sent: effects.slice(0, 1) })).toEqual(['outbox']);
    expect(failed(two, events, { effects: [...effects, commit(2, 20)], sent: effects })).toContain('effects');
  });

  it('excuses a slow query that did not time out only if its worker was frozen from its timeout to its end', () => {
    const slow = [{ ...jobs('staged')[0], slowQuery: 'thrown' }];
    const outlasting = (...faults: Row[]) =>
      failed(slow, [...run(1, 10_000, { lasts: 5000 }), ...faults], { effects: [commit(1, 10_000)] });
    const freeze = { ...fault('worker-stop', 'worker0', 11_000), at: 14_900 };
    expect(outlasting(freeze)).toEqual([]);
    expect(outlasting()).toEqual(['effects']);
    expect(outlasting({ ...freeze, target: 'worker1' })).toEqual(['effects']);
    expect(outlasting({ ...freeze, kind: 'database-blackhole' })).toEqual(['effects']);
    expect(outlasting({ ...freeze, at: 12_400 })).toEqual(['effects']);
    expect(outlasting({ ...freeze, from: 14_500 })).toEqual(['effects']);
    expect(outlasting({ ...freeze, from: 15_100, at: 19_000 })).toEqual(['effects']);
  });

  it('orders a versioned key by version, and not by sequence', () => {
    const swapped = jobs('versioned', 2).map((job) => ({ ...job, version: 3 - job.n }));
    expect(failed(swapped, [...run(2, 10), ...run(1, 20)])).toEqual([]);
    expect(failed(swapped, [...run(1, 10), ...run(2, 20)])).toEqual(['order']);
  });

  it("takes a work queue's jobs from their publishes, and requires the queue empty", () => {
    const published = { type: 'published', at: 1, id: 1, n: 1, sequence: 1, queued: jobs('queue')[0] };
    expect(failed([], [published, ...run(1, 10)])).toEqual([]);
    expect(failed([], [{ ...published, sequence: 2 }, ...run(1, 10)])).toEqual(['stored']);
    expect(failed([], [published])).toEqual(['handled']);
    expect(failed([], [published, ...run(1, 10)], { queued: 1 })).toEqual(['emptied']);
  });

  it('requires a timer to fire once and on time, unless it was changed in time', () => {
    const set = (n: number, from: number) => ({ type: 'timer-set', n, from, at: from + 1, delay: 100, result: true });
    const cancel = (result?: boolean) => ({ type: 'timer-cancelled', n: 1, from: 50, at: 51, result });
    const withCalls = (calls: Row[], ...firings: [n: number, storedAt: number][]) => {
      const fired = firings.map(([n, storedAt]) => ({ n, storedAt, handler: 'timer' }));
      const runs = [...new Set(firings.map(([n]) => n))].flatMap((n) => run(n, 500 + n));
      return failed([], [set(1, 0), ...calls, ...runs], { fired });
    };
    expect(withCalls([], [1, 100])).toEqual([]);
    expect(withCalls([])).toEqual(['timers']);
    expect(withCalls([], [1, 80])).toEqual(['timers']);
    expect(withCalls([], [1, 100], [1, 200])).toEqual(['timers']);
    expect(withCalls([cancel(true)])).toEqual([]);
    expect(withCalls([cancel(true)], [1, 100])).toEqual(['timers']);
    expect(withCalls([cancel(false)])).toEqual(['timers']);
    expect(withCalls([cancel(undefined)])).toEqual([]);
    expect(withCalls([set(-1, 50)], [-1, 150])).toEqual([]);
    expect(withCalls([set(-1, 50)], [1, 100], [-1, 150])).toEqual(['timers']);
    expect(withCalls([set(-1, 200)], [-1, 300])).toEqual(['timers']);
  });

  it('requires one cron tick for each second', () => {
    const ticks = (...seconds: number[]) => ({ ticks: seconds.map((each) => new Date(each * 1000).toISOString()) });
    expect(failed([], [], ticks(1, 2, 3))).toEqual([]);
    expect(failed([], [], ticks(1, 3))).toEqual(['cron']);
    expect(failed([], [], ticks(1, 2, 2))).toEqual(['cron']);
  });

  it("holds a group to its limits, and a breaker's worker to a few calls in an outage", () => {
    const every = (millis: number, handler: string, count: number, options = {}) =>
      jobs(handler, count).flatMap(({ n }) => run(n, n * millis, options));
    expect(failed(jobs('grouped', 50), every(50, 'grouped', 50, { lasts: 90 }))).toEqual([]);
    expect(failed(jobs('grouped', 50), every(50, 'grouped', 50, { lasts: 110 }))).toEqual(['group-concurrency']);
    expect(failed(jobs('grouped', 50), every(30, 'grouped', 50))).toEqual(['group-rate']);

    const outage = { ...fault('provider-outage', 'provider', 0), at: 3000 };
    const calls = (count: number) => [outage, ...every(10, 'breaker', count, { error: 'down' })];
    expect(failed(jobs('breaker', 10), calls(10))).not.toContain('breaker');
    expect(failed(jobs('breaker', 50), calls(50))).toContain('breaker');
  });

  describe('when work waits for 20 seconds', () => {
    const STALLED = 'Consumer plain is stalled: 1 message(s) wait.';
    const everySecond = (problemsAt: (second: number) => string[]) =>
      Array.from({ length: 20 }, (_, second) => {
        const from = second * 1000 + 10;
        return { type: 'health', by: 'worker0.1', from, at: from + 5, problems: problemsAt(second) };
      });
    const withHealth = (checks: Row[]) => failed(jobs('plain'), [...checks, ...run(1, 20_000)]);

    it('requires health to name that handler in time, and to go on doing so', () => {
      expect(withHealth(everySecond((second) => (second > 6 ? [STALLED] : [])))).toEqual([]);
      expect(withHealth(everySecond(() => ['NATS is disconnected.']))).toEqual([]);
      expect(withHealth(everySecond(() => []))).toEqual(['health']);
      expect(withHealth(everySecond((second) => (second > 12 ? [STALLED] : [])))).toEqual(['health']);
      expect(withHealth(everySecond((second) => (second === 6 ? [STALLED] : [])))).toEqual(['health']);
      expect(withHealth(everySecond(() => ['Consumer ledger is stalled.']))).toEqual(['health']);
    });

    it('requires nothing while a job runs, of a frozen worker, or for a key that waits for an operator', () => {
      const silent = everySecond(() => []);
      expect(failed(jobs('plain', 2), [...silent, ...run(1, 5, { lasts: 19_990 }), ...run(2, 20_000)])).toEqual([]);
      expect(withHealth(silent.filter((_, second) => second < 5 || second > 15))).toEqual([]);

      const [first, second] = jobs('ledger', 2);
      const events = [...silent, ...run(1, 5, { error: 'no' }), ...run(1, 20_000), ...run(2, 20_010)];
      const effects = [commit(1, 20_000), commit(2, 20_010)];
      expect(failed([{ ...first, brokenUntil: 10 }, second!], events, { effects })).toEqual([]);
    });
  });

  it('does not pass a run in which nothing happened', () => {
    expect(Object.keys(check({ ...NOTHING, sent: [], events: [] }).violations)).toEqual(['exercised']);
  });
});
