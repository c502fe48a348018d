import { ACK_WAIT, HANDLERS } from '../handlers.cjs';
import { now } from '../history.mjs';
import { randomFor } from '../random.mjs';

/** The key of the plain handler's jobs that an operator redrives. */
export const BROKEN = 'broken';
const BROKEN_FOR = 3000;
const KEYS = 200;
const HOT_KEYS = 4;
const OTHER_HANDLERS = Object.entries(HANDLERS).flatMap(([name, { share }]) =>
  name === 'plain' ? [] : Array(share).fill(name),
);

/** Yields jobs without end. For a handler with deduplication, some are yielded twice, and published under two ids. */
export function* jobsOf({ seed, plain }) {
  const random = randomFor(seed, 'jobs');
  for (let n = 1; ; n++) {
    const handler = random.chance(plain / 100) ? 'plain' : random.pick(OTHER_HANDLERS);
    const key = `k${random.between(1, random.chance(0.1) ? HOT_KEYS : KEYS)}`;
    const problem = problemFor(handler, random);
    const job = { n, handler, key, ...problem };
    yield job;
    if (!problem && HANDLERS[handler].options.idempotency && random.chance(0.03)) yield job;
  }
}

function problemFor(handler, random) {
  const parks = HANDLERS[handler].options.ordered?.onExhausted === 'park';
  if (random.chance(0.01)) return { failures: random.between(1, 2) };
  if (random.chance(0.03)) return { millis: random.between(1, 30) };
  if (random.chance(0.0004)) return { millis: ACK_WAIT * 1.2 };
  // A job with `brokenUntil` succeeds when the operator redrives it after that time.
  if (parks) return random.chance(0.004) ? { brokenUntil: now() + BROKEN_FOR } : undefined;
  if (handler === 'plain' && random.chance(0.002)) return { key: BROKEN, brokenUntil: now() + BROKEN_FOR };
  if (random.chance(0.002)) return { poison: true };
  if (random.chance(0.001)) return { failures: Number.MAX_SAFE_INTEGER };
}
