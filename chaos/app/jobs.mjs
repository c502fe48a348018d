import { ACK_WAIT, HANDLERS } from '../handlers.cjs';
import { now } from '../history.mjs';
import { randomFor } from '../random.mjs';

/** The key of the plain handler's jobs that an operator redrives. */
const BROKEN = 'broken';
export const BROKEN_FOR = 3000;
export const REDRIVEN = [{ consumer: 'plain', subject: `jobs.plain.${BROKEN}` }, { consumer: 'ledger' }];
const KEYS = 200;
const HOT_KEYS = 4;
/** Versions overtake each other, and groups reach their limits, only if there are few keys. */
const FEW_KEYS = 20;
/** With its headers, such a message only just fits the server's `max_payload`, and its dead letter does not. */
const LARGEST_PADDING = 1_047_000;
const OTHER_HANDLERS = Object.entries(HANDLERS).flatMap(([name, { share }]) =>
  name === 'plain' ? [] : Array(share).fill(name),
);

/** Yields jobs without end. For a handler with deduplication, some are yielded twice, and published under two ids. */
export function* jobsOf({ seed, plain }) {
  const random = randomFor(seed, 'jobs');
  const versions = new Map();
  for (let n = 1; ; n++) {
    const handler = random.chance(plain / 100) ? 'plain' : random.pick(OTHER_HANDLERS);
    const { options } = HANDLERS[handler];
    const problem = problemFor(handler, random);
    const job = { n, handler, key: keyFor(handler, n, random), ...problem };
    if (options.group) job.millis ??= random.between(1, 30);
    if (random.chance(job.poison || job.brokenUntil ? 0.05 : handler === 'plain' ? 0.0002 : 0.002)) {
      job.bytes = random.chance(0.3) ? LARGEST_PADDING : random.between(50_000, LARGEST_PADDING);
    }
    if (options.ordered?.versioned) {
      job.version = versions.set(job.key, (versions.get(job.key) ?? 0) + 1).get(job.key);
      if (random.chance(0.2)) job.lateBy = random.between(1, 2000);
    }
    if (handler === 'timer') job.timer = timerFor(random);
    yield job;
    if (!problem && (options.idempotency?.key || job.version) && random.chance(0.03)) yield job;
  }
}

function keyFor(handler, n, random) {
  const { options } = HANDLERS[handler];
  if (handler === 'timer') return `t${n}`;
  if (options.group && random.chance(0.3)) return 'k1';
  if (options.group || options.ordered?.versioned) return `k${random.between(1, FEW_KEYS)}`;
  return `k${random.between(1, random.chance(0.1) ? HOT_KEYS : KEYS)}`;
}

/** A change comes before, at or after the moment that the timer is due. */
function timerFor(random) {
  const delay = random.between(500, 3000);
  const changeAfter = random.chance(0.3) ? delay + random.between(-30, 300) : random.between(0, delay);
  return { delay, changeAfter, change: random.pick([undefined, 'cancel', 'replace']) };
}

function problemFor(handler, random) {
  const { ordered, circuitBreaker, transactional, batch } = HANDLERS[handler].options;
  if (random.chance(0.03)) return { millis: random.between(1, 30) };
  if (random.chance(0.0004)) return { millis: ACK_WAIT * 1.2 };
  // To a circuit breaker, jobs that fail by themselves look like an outage. Its jobs fail only with their provider.
  if (circuitBreaker) return random.chance(0.002) ? { poison: true } : undefined;
  if (random.chance(0.01)) return { failures: random.between(1, 2) };
  if (transactional && !batch && random.chance(0.003)) return { slowQuery: random.pick(['thrown', 'caught']) };
  // A job with `brokenUntil` succeeds when the operator redrives it after that time.
  if (ordered?.onExhausted === 'park') return random.chance(0.004) ? { brokenUntil: now() + BROKEN_FOR } : undefined;
  if (handler === 'plain' && random.chance(0.002)) return { key: BROKEN, brokenUntil: now() + BROKEN_FOR };
  if (random.chance(0.002)) return { poison: true };
  if (random.chance(0.001)) return { failures: Number.MAX_SAFE_INTEGER };
}
