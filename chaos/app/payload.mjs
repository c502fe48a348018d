import { createHash } from 'node:crypto';

/** Returns text that depends on the job and never repeats, so that a swapped or lost part of it is noticed. */
function paddingOf({ n, bytes }) {
  return createHash('shake128', { outputLength: bytes >> 1 })
    .update(String(n))
    .digest('hex');
}

/** Returns the job as it is published. A job with `bytes` is padded to that size. */
export const payloadOf = (job) => (job.bytes ? { ...job, padding: paddingOf(job) } : job);

export const isDamaged = (payload) => Boolean(payload.bytes) && payload.padding !== paddingOf(payload);
