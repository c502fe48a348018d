import { performance } from 'node:perf_hooks';

/** The transport's source of time. */
export interface Clock {
  /** Returns milliseconds since 1970. The value never decreases. */
  now(): number;
  /** Calls back once, unless the returned function is called first. */
  after(millis: number, callback: () => void): () => void;
}

const origin = performance.timeOrigin;

/** The longest delay of a Node timer. Node fires a longer one immediately. */
const LONGEST_TIMER = 2 ** 31 - 1;

export const systemClock: Clock = {
  now: () => origin + performance.now(),
  after(millis, callback) {
    let timer: NodeJS.Timeout;
    const wait = (left: number): void => {
      timer = left > LONGEST_TIMER ? setTimeout(wait, LONGEST_TIMER, left - LONGEST_TIMER) : setTimeout(callback, left);
    };
    wait(millis);
    return () => clearTimeout(timer);
  },
};

/** Resolves after the delay, or as soon as the signal aborts. */
export function sleep(clock: Clock, millis: number, signal?: AbortSignal): Promise<void> {
  if (signal?.aborted) return Promise.resolve();
  return new Promise((resolve) => {
    const wake = (): void => {
      cancel();
      signal?.removeEventListener('abort', wake);
      resolve();
    };
    const cancel = clock.after(millis, wake);
    signal?.addEventListener('abort', wake);
  });
}

interface Waiter {
  resolve(isFinished: boolean): void;
  reject(error: unknown): void;
}

/**
 * The callers that wait for each pending promise. A callback cannot be removed from a promise, so with `Promise.race`
 * work that hangs would keep every caller that has timed out, such as each health check while a table is locked.
 */
const waitersOf = new WeakMap<Promise<unknown>, Set<Waiter>>();

/** Returns true if the work finished in time. The work is not cancelled if it did not. */
export function finishesWithin(clock: Clock, millis: number, work: Promise<unknown>): Promise<boolean> {
  const waiters = waitersOf.get(work) ?? follow(work);
  let waiter: Waiter;
  let cancel = (): void => {};
  return new Promise<boolean>((resolve, reject) => {
    waiter = { resolve, reject };
    waiters.add(waiter);
    cancel = clock.after(millis, () => resolve(false));
  }).finally(() => {
    cancel();
    waiters.delete(waiter);
  });
}

function follow(work: Promise<unknown>): Set<Waiter> {
  const waiters = new Set<Waiter>();
  const end = (tell: (waiter: Waiter) => void): void => {
    waitersOf.delete(work);
    waiters.forEach(tell);
  };
  waitersOf.set(work, waiters);
  work.then(
    () => end((waiter) => waiter.resolve(true)),
    (error: unknown) => end((waiter) => waiter.reject(error)),
  );
  return waiters;
}

/**
 * Returns the exponential backoff after that many failures in a row: 50 ms, doubling up to a second. Random jitter
 * takes off up to a quarter.
 */
export function pauseAfter(failures: number): number {
  // Without jitter, all workers would retry at the same moments after an outage.
  return Math.round(Math.min(50 * 2 ** (failures - 1), 1000) * (1 - Math.random() / 4));
}

/** One timer that repeats while `tick` returns true, so that nothing runs while there is nothing to do. */
export class Ticker {
  private cancel: (() => void) | undefined;

  constructor(
    private readonly clock: Clock,
    private readonly interval: () => number,
    private readonly tick: () => boolean,
  ) {}

  get isRunning(): boolean {
    return this.cancel !== undefined;
  }

  start(): void {
    this.cancel ??= this.clock.after(this.interval(), this.fire);
  }

  stop(): void {
    this.cancel?.();
    this.cancel = undefined;
  }

  private readonly fire = (): void => {
    this.cancel = undefined;
    if (this.tick()) this.start();
  };
}
