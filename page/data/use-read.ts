import { useEffect, useState } from 'preact/hooks';
import type { Reads } from '../../lib/dashboard/protocol.js';
import { type Answer, ApiError, read, toApiError } from './api.js';

/** Without `data` and `error` it is loading. With both, `data` is from before the failure. */
export interface Reading<T> {
  data?: T;
  error?: ApiError;
}

/** The milliseconds until the next read, or `Infinity` for none. */
type Interval<T> = number | ((data: T) => number);

const AFTER_FAILURE = 3000;
/** After this long with no answer, the data that is shown no longer counts as current. */
const SLOW_ANSWER = 10_000;
const SLOW = new ApiError({ code: 'slow', message: 'The server is slow to answer.' });
/** Asking again cannot help with these. */
const FINAL_CODES = ['invalid', 'not-found', 'corrupt', 'unsupported'];
const refreshes = new EventTarget();

/** Makes every view read its data again, as after a change. */
export function refreshAll(): void {
  refreshes.dispatchEvent(new Event('refresh'));
}

/** Reads a route, and keeps it up to date while the tab is visible. With no query, it reads nothing. */
export function useRead<Name extends keyof Reads>(
  name: Name,
  query: Reads[Name]['query'] | undefined,
  interval: Interval<Answer<Name>>,
): Reading<Answer<Name>> {
  const key = JSON.stringify([name, query]);
  const [reading, setReading] = useState<Reading<Answer<Name>> & { key?: string }>({});

  useEffect(() => {
    if (!query) return;
    let current = new AbortController();
    let timer: number | undefined;
    let data: Answer<Name> | undefined;
    const stop = (): void => {
      current.abort();
      clearTimeout(timer);
    };
    const load = async (): Promise<void> => {
      stop();
      const { signal } = (current = new AbortController());
      if (data)
        timer = window.setTimeout(() => setReading((last) => ({ ...last, error: last.error ?? SLOW })), SLOW_ANSWER);
      let error: ApiError | undefined;
      let wait: number;
      try {
        data = await read(name, query, signal);
        wait = typeof interval === 'number' ? interval : interval(data);
      } catch (thrown) {
        error = toApiError(thrown);
        const isFinal = FINAL_CODES.includes(error.code);
        if (isFinal) data = undefined;
        wait = isFinal ? Infinity : AFTER_FAILURE;
      }
      if (signal.aborted) return;
      clearTimeout(timer);
      setReading({ key, data, error });
      if (wait < Infinity) timer = window.setTimeout(loadWhenVisible, wait);
    };
    const unmounted = new AbortController();
    const loadWhenVisible = (): void => {
      if (!document.hidden) return void load();
      document.addEventListener('visibilitychange', loadWhenVisible, { once: true, signal: unmounted.signal });
    };
    refreshes.addEventListener('refresh', () => void load(), { signal: unmounted.signal });
    void load();
    return () => {
      stop();
      unmounted.abort();
    };
  }, [key]);

  return reading.key === key ? reading : {};
}
