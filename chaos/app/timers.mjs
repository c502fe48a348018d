import { setTimeout as sleep } from 'node:timers/promises';
import { now } from '../history.mjs';
import { payloadOf } from './payload.mjs';
import { record } from './process.mjs';

const NAME = 'chaos';

/**
 * Sets the job's timer, and later cancels or replaces it if the job says so. A replacement is a job of its own, with the
 * negated `n`. A call that fails is not repeated, because that would be a new setting.
 */
export async function runTimer(publisher, { timer: { delay, change, changeAfter }, ...job }) {
  const subject = `timers.timer.${job.key}`;
  const set = (n) => publisher.publish(subject, payloadOf({ ...job, n }), { timer: NAME, delay });
  const wasSet = await recordCall('timer-set', { n: job.n, delay }, () => set(job.n).then(() => true));
  if (!wasSet || !change) return;
  await sleep(changeAfter);
  if (change === 'cancel') await recordCall('timer-cancelled', { n: job.n }, () => publisher.cancel(subject, NAME));
  else await recordCall('timer-set', { n: -job.n, delay }, () => set(-job.n).then(() => true));
}

/** Records the call's result, or its error. */
async function recordCall(type, details, call) {
  const from = now();
  try {
    const result = await call();
    record(type, { ...details, from, result });
    return result;
  } catch ({ code, message }) {
    record(type, { ...details, from, code, message });
  }
}
