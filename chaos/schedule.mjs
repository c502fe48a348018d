import { FAULTS } from './faults/index.mjs';
import { now } from './history.mjs';
import { randomFor } from './random.mjs';
import { sleep, waitForAll } from './wait.mjs';

/** The pause before each fault of a category, in milliseconds. */
const PAUSES = {
  workers: [500, 3000],
  servers: [3000, 10_000],
  storage: [5000, 45_000],
  leaders: [100, 1200],
  network: [200, 1500],
  database: [2000, 8000],
  provider: [3000, 20_000],
};

/** Injects faults for `seconds`, and resolves when the last one has ended. The seed determines each category's sequence. */
export async function injectFaults(environment, { seed, seconds, faults }) {
  const end = now() + seconds * 1000;
  const categories = Object.entries(PAUSES).map(async ([category, pause]) => {
    const kinds = faults.filter((kind) => FAULTS[kind].category === category);
    if (kinds.length === 0) return;
    const random = randomFor(seed, category);
    const nextKind = random.deck(kinds);
    for (let wait = random.between(...pause); now() + wait < end; wait = random.between(...pause)) {
      await sleep(wait);
      await inject(environment, nextKind(), random);
    }
  });
  await waitForAll(categories);
}

async function inject(environment, kind, random) {
  const plan = {
    millis: random.between(...FAULTS[kind].duration),
    target: random.between(0, 2 ** 20),
    directions: random.pick([['up'], ['down'], ['up', 'down']]),
    lag: random.between(10, 150),
    endsInCut: random.chance(0.5),
  };
  const from = now();
  const target = await FAULTS[kind].inject(environment, plan);
  if (target) environment.record('fault', { kind, target, from, plan });
}
