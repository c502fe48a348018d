import { FAULTS } from './faults.mjs';
import { now } from './history.mjs';
import { randomFor } from './random.mjs';
import { allOf } from './rig/rig.mjs';
import { sleep } from './wait.mjs';

/** The pause before each of a lane's faults, in milliseconds. */
const PAUSES = {
  workers: [500, 3000],
  servers: [3000, 10_000],
  leaders: [100, 1200],
  network: [200, 1500],
  database: [2000, 8000],
};

/** Injects faults for that long, and resolves when the last is mended. The seed fixes each lane's row of them. */
export async function injectFaults(rig, { seed, seconds, faults }) {
  const end = now() + seconds * 1000;
  const lanes = Object.entries(PAUSES).map(async ([lane, pause]) => {
    const kinds = faults.filter((kind) => FAULTS[kind].lane === lane);
    if (kinds.length === 0) return;
    const random = randomFor(seed, lane);
    const nextKind = random.deck(kinds);
    for (let wait; now() + (wait = random.between(...pause)) < end;) {
      await sleep(wait);
      await inject(rig, nextKind(), random);
    }
  });
  await allOf(lanes);
}

async function inject(rig, kind, random) {
  const plan = {
    millis: random.between(...FAULTS[kind].lasts),
    target: random.between(0, 2 ** 20),
    way: random.pick([['up'], ['down'], ['up', 'down']]),
    lag: random.between(10, 150),
    endsInCut: random.chance(0.5),
  };
  const from = now();
  const target = await FAULTS[kind].inject(rig, plan);
  if (target) rig.record('fault', { kind, target, from, plan });
}
