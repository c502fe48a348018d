// A real server hits the gap between the two steps of a firing only rarely. This one has a wide gap, a slow network, and
// loses replies.
import { BrokerError } from '../../lib/broker/broker';
import { headersFrom, type MessageHeaders } from '../../lib/broker/headers';
import type { Context } from '../../lib/core/context';
import { Schedules } from '../../lib/features/scheduling/schedules';
import { TimerChange } from '../../lib/features/scheduling/timer-change';
import { TimerSlot } from '../../lib/features/scheduling/timer-slot';
import { addCancellation, addTiming, dueAtOf } from '../../lib/features/scheduling/timing';
import { ManualClock } from '../../lib/testing/manual-clock';
import { MemoryBroker } from '../../lib/testing/memory/memory-broker';
import { schedule } from '../../lib/testing/memory/memory-schedules';
import { MemoryServer } from '../../lib/testing/memory/memory-server';
import type { MemoryMessage } from '../../lib/testing/memory/memory-stream';
import { fc } from '../unit/property';

const ROUND = 20;
const GAP = 60;

class TwoStepServer extends MemoryServer {
  readonly fired: string[] = [];

  protected override stored(message: MemoryMessage) {
    const { clock } = this;
    if (message.subject === 'jobs.a') this.fired.push(message.headers.get('Njs-Msg-Id'));
    const dueAt = dueAtOf(message.headers);
    if (dueAt === undefined) return;
    const round = Math.ceil(Math.max(dueAt, clock.now() + 1) / ROUND) * ROUND;
    const byRounds = { now: () => -1, after: (_: number, copy: () => void) => clock.after(round - clock.now(), copy) };
    schedule(message, this.existing('JOBS'), byRounds, (...due) => clock.after(GAP, () => this.store(...due)));
  }
}

const step = fc.record({
  pause: fc.nat(120),
  delay: fc.option(fc.nat(200), { nil: undefined, freq: 3 }),
});
const network = fc.array(fc.record({ latency: fc.nat(70), isLost: fc.nat(9).map((n) => n === 0) }), { minLength: 60 });

it.each(['limits', 'workqueue'] as const)(
  'never loses, repeats or misreports a timer, with %s retention',
  (retention) =>
    fc.assert(
      fc.asyncProperty(fc.array(step, { minLength: 2, maxLength: 8 }), network, async (steps, requests) => {
        const clock = new ManualClock(1e12);
        const pass = async (millis: number) => {
          for (const target = clock.now() + millis; clock.step(target););
        };
        const server = new TwoStepServer(clock);
        server.createStream({
          name: 'JOBS',
          subjects: ['jobs.>', '_NJS1.delayed.JOBS.*'],
          allow_msg_schedules: true,
          retention,
        });
        class SlowBroker extends MemoryBroker {
          protected override async answer<T>(work: (server: MemoryServer) => T) {
            const { latency = 1, isLost = false } = requests.pop() ?? {};
            await pass(latency);
            const result = await super.answer(work);
            if (isLost) throw new BrokerError('unavailable', 'the reply was lost');
            return result;
          }
        }
        const timings = { pause: pass, timeOfDay: () => clock.now() };
        const context = { broker: new SlowBroker(() => server), clock, timings, settings: { streams: [] } };
        const schedules = new Schedules(context as unknown as Context);
        const apply = async (id: string, time: (headers: MessageHeaders) => ReturnType<typeof addTiming>) => {
          const headers = headersFrom([]);
          const change = new TimerChange({
            subject: 'jobs.a',
            id,
            data: new Uint8Array(),
            headers,
            timing: time(headers),
          });
          const hasSucceeded = () =>
            schedules.changeTimer(change, Infinity).catch((error) => expect(error.failure).toBe('unavailable'));
          while (!(await hasSucceeded()));
          return change.displacement;
        };

        /** How often each setting must fire. One that was replaced may fire or not. */
        const expected = new Map<string, number>();
        let current: string | undefined;
        for (const [index, { pause, delay }] of steps.entries()) {
          const id = String(index);
          await pass(pause);
          if (delay !== undefined) {
            await apply(id, (headers) =>
              addTiming(headers, { subject: 'jobs.a', id }, { timer: 't', delay }, clock.now()),
            );
            current = id;
            continue;
          }
          const displacement = await apply(id, (headers) => addCancellation(headers, 't'));
          if (retention === 'limits') expect(displacement).not.toBe('unknown');
          if (current === undefined) expect(displacement).toBe('none');
          else if (displacement !== 'unknown') expected.set(current, displacement === 'stopped' ? 0 : 1);
          current = undefined;
        }
        if (current !== undefined) expected.set(current, 1);
        await pass(10_000);

        const ids = server.fired;
        expect(ids).toEqual([...new Set(ids)]);
        for (const [id, times] of expected) expect([id, Number(ids.includes(id))]).toEqual([id, times]);
      }),
      { numRuns: 300 },
    ),
);

it('asks less and less often, and not past its deadline, while the server fires nothing', async () => {
  const clock = new ManualClock(1e12);
  const server = new MemoryServer(clock);
  server.createStream({ name: 'JOBS', subjects: ['jobs.>', '_NJS1.delayed.JOBS.*'], allow_msg_schedules: true });
  const broker = new MemoryBroker(() => server);
  const reads = jest.spyOn(broker, 'readHead');
  const pause = async (millis: number) => {
    if (reads.mock.calls.length > 1000) throw new Error('It does not stop.');
    for (const target = clock.now() + millis; clock.step(target););
  };
  const reading = { state: (await broker.stream('JOBS'))!, askedAt: clock.now(), answeredAt: clock.now() };
  const context = { broker, clock, timings: { pause } } as unknown as Context;
  const slot = new TimerSlot(context, reading, 'jobs.a', 't', clock.now() + 30_000);

  await expect(slot.awaitFirings(1)).rejects.toThrow('did not finish changing the timer in time');

  expect(reads.mock.calls.length).toBeLessThan(60);
  expect(clock.now() - reading.askedAt).toBe(30_000);
});
