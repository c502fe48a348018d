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
  }));

/** A run is known by the time at which it starts. */
const run = (n: number, at: number, { by = 'worker0.1', lasts = 1, error = '', attempt = 1, delivery = 1 } = {}) => [
  { type: 'start', by, run: at, n, at, sequence: n, attempt, delivery },
  { type: 'end', by, run: at, at: at + lasts, error },
];
const fault = (kind: string, target: string, at: number) => ({ type: 'fault', kind, target, from: at, at: at + 1 });
const commit = (n: number, at: number) => ({ n, run: `worker0.1/${at}` });
const deadLetter = (id: string) => ({ id, n: 1, consumer: 'plain', sequence: 1, reason: 'non-retryable' });

/** Returns the checks that fail, except `exercised`, which needs a whole run. */
function failed(stored: Row[], events: Row[], state: Row = {}) {
  const published = stored.map((job) => ({ ...job, type: 'published', at: 1 }));
  const empty = { deadLetters: [], effects: [], sent: state.effects ?? [], left: [], replicas: [], settings: {} };
  const { violations } = check({ ...empty, stored, events: [...published, ...events], ...state });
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

  it('does not pass a run in which nothing happened', () => {
    const nothing = { events: [], stored: [], deadLetters: [], effects: [], sent: [], left: [], replicas: [] };
    expect(Object.keys(check({ ...nothing, settings: {} }).violations)).toEqual(['exercised']);
  });
});
