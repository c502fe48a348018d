import { setTimeout as sleep } from 'node:timers/promises';

export { sleep };

/** Polls until the condition returns something truthy, and returns that. */
export async function until<T>(condition: () => T | Promise<T>, timeout = 20_000) {
  const failure = new Error(`Still false after ${timeout} ms: ${condition}`);
  const start = performance.now();
  for (;;) {
    const value = await condition();
    if (value) return value as NonNullable<T>;
    const waited = performance.now() - start;
    if (waited > timeout) throw failure;
    // Less often in a long wait, as most conditions ask a server.
    await sleep(Math.min(10 + waited / 10, 100));
  }
}

/** A promise that the test resolves, to hold a handler at a known point. */
export function gate() {
  let open!: () => void;
  const opened = new Promise<void>((resolve) => (open = resolve));
  return { open, opened };
}

export const range = (length: number) => Array.from({ length }, (_, index) => index);

export const sorted = (numbers: number[]) => [...numbers].sort((a, b) => a - b);
