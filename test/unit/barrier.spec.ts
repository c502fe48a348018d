import { Barrier } from '../../lib/features/ordering/barrier';
import { range } from '../support/wait';
import { fc } from './property';
import { Simulation } from './simulation';

interface Scenario {
  seed: number;
  /** For each message that went to an earlier owner, whether it was left unsettled. */
  inherited: boolean[];
  fresh: number;
  lossPercent: number;
}

/** Simulates a consumer whose deliveries can be lost and come back late. Replies share the deliveries' connection. */
async function play({ seed, inherited, fresh, lossPercent }: Scenario) {
  const simulation = new Simulation(seed);
  const { clock } = simulation;
  const unsettled = new Set(inherited.flatMap((isLeft, n) => (isLeft ? n + 1 : [])));
  const due = [...unsettled, ...range(fresh).map((n) => inherited.length + n + 1)];
  const held = new Set<number>();
  const seen = new Set<number>();
  const admitted: number[] = [];
  let deliveredUpTo = inherited.length;
  let deliveries = inherited.length;
  let wire = Promise.resolve();
  const send = (arrive: () => void) => void (wire = wire.then(() => simulation.delay()).then(arrive));

  const barrier = new Barrier<{ sequence: number }>({
    clock,
    read: async () => {
      await simulation.delay();
      const reading = { unsettled: unsettled.size, deliveredUpTo };
      return new Promise((resolve) => send(() => resolve(reading)));
    },
    countHeld: (upTo) => [...held].filter((sequence) => sequence <= upTo).length,
    admit: ({ sequence }) => {
      admitted.push(sequence);
      clock.after(simulation.below(100), () => {
        held.delete(sequence);
        clock.after(simulation.below(20), () => unsettled.delete(sequence));
      });
    },
    handBack: ({ sequence }) => {
      held.delete(sequence);
      seen.delete(sequence);
      redeliverLater(sequence);
    },
    changed: () => {},
  });

  const redeliverLater = (sequence: number) =>
    clock.after(simulation.below(400), () => unsettled.has(sequence) && deliver(sequence));
  function deliver(sequence: number) {
    const delivery = ++deliveries;
    unsettled.add(sequence);
    deliveredUpTo = Math.max(deliveredUpTo, sequence);
    if (simulation.chance(lossPercent)) return void redeliverLater(sequence);
    if (simulation.chance(10)) redeliverLater(sequence);
    send(() => {
      barrier.noteDelivery(delivery);
      if (seen.has(sequence)) return;
      seen.add(sequence);
      held.add(sequence);
      barrier.offer({ sequence });
    });
  }

  barrier.raise();
  unsettled.forEach(redeliverLater);
  let time = 0;
  for (const sequence of due.slice(unsettled.size))
    clock.after((time += simulation.below(30)), () => deliver(sequence));
  await simulation.run();
  return { due, admitted, barrier };
}

describe('Barrier', () => {
  it('lets every message through once and in order, whatever is lost or comes back late', async () => {
    const scenarios = fc.record({
      seed: fc.nat(),
      inherited: fc.array(fc.boolean()),
      fresh: fc.nat(25),
      lossPercent: fc.constantFrom(0, 10, 40),
    });
    await fc.assert(
      fc.asyncProperty(scenarios, async (scenario) => {
        const { due, admitted, barrier } = await play(scenario);

        expect(admitted).toEqual(due);
        expect(barrier.isUp).toBe(false);
        expect(barrier.admittedUpTo).toBe(scenario.inherited.length + scenario.fresh);
      }),
    );
  });

  function start(reading: { unsettled: number; deliveredUpTo: number }) {
    const simulation = new Simulation(1);
    const ports = { read: jest.fn(async () => reading), admit: jest.fn(), handBack: jest.fn(), changed: jest.fn() };
    const barrier = new Barrier({ ...ports, clock: simulation.clock, countHeld: () => 0 });
    return { simulation, barrier, ...ports };
  }

  it('does not read from the server again while no delivery is missing', async () => {
    const { simulation, barrier, read, admit } = start({ unsettled: 0, deliveredUpTo: 0 });
    barrier.noteDelivery(1);
    await simulation.run();

    for (const sequence of [2, 3, 4]) {
      barrier.noteDelivery(sequence);
      barrier.offer({ sequence });
    }

    expect(read).toHaveBeenCalledTimes(1);
    expect(admit).toHaveBeenCalledTimes(3);
  });

  it('says how many messages it needs, and on closing returns its buffer and stops reading', async () => {
    const { simulation, barrier, read, admit } = start({ unsettled: 3, deliveredUpTo: 5 });
    barrier.raise();
    await Promise.resolve();
    barrier.offer({ sequence: 6 });
    expect(barrier.wanted).toBe(0);
    barrier.offer({ sequence: 4 });
    expect(barrier.wanted).toBe(2);

    expect(barrier.close()).toEqual([{ sequence: 6 }, { sequence: 4 }]);
    await simulation.run();

    expect(read).toHaveBeenCalledTimes(1);
    expect(admit).not.toHaveBeenCalled();
  });
});
