import { setTimeout as sleep } from 'node:timers/promises';

/** Long enough for a busy machine. Only a run that fails waits this long. */
const PATIENCE_MS = 60_000;

/** Polls until `observe` returns something truthy, and resolves to it. */
export async function until<T>(
  what: string,
  observe: () => T | Promise<T>,
  patienceMs = PATIENCE_MS,
): Promise<NonNullable<T>> {
  const deadline = Date.now() + patienceMs;
  while (Date.now() < deadline) {
    const observed = await observe();
    if (observed) return observed;
    await sleep(50);
  }
  throw new Error(`Gave up waiting for ${what}`);
}
