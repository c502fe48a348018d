import { useMemo } from 'preact/hooks';
import type { Answer } from './api.js';

export type Status = Answer<'status'>['status'];
export type Handler = Status['consumers'][number];

export interface Point {
  at: number;
  /** Deliveries a second, since the point before. */
  rate: number;
  lag: number;
  deadLetters: number;
}

/** The figures since the page was opened: of each consumer, and of the whole service under `TOTAL`. */
export type History = ReadonlyMap<string, readonly Point[]>;

export const TOTAL = '';
/** How far back a chart goes, in milliseconds. */
const SPAN = 5 * 60_000;

/** Collects the readings of one service. The server keeps no history, so a rate needs two readings. */
export function useHistory(service: string | undefined, reading: Answer<'status'> | undefined): History {
  const kept = useMemo((): { last?: Answer<'status'>; history: History } => ({ history: new Map() }), [service]);
  if (reading && reading.at > (kept.last?.at ?? '')) {
    if (kept.last) kept.history = extend(kept.history, kept.last, reading);
    kept.last = reading;
  }
  return kept.history;
}

function extend(history: History, before: Answer<'status'>, now: Answer<'status'>): History {
  const at = Date.parse(now.at);
  const seconds = (at - Date.parse(before.at)) / 1000;
  const earlier = new Map(before.status.consumers.map(({ consumer, deliveries }) => [consumer, deliveries]));
  const total: Point = { at, rate: 0, lag: 0, deadLetters: now.status.deadLetters };
  const points = new Map([[TOTAL, total]]);
  for (const { consumer, deliveries, lag, deadLetters } of now.status.consumers) {
    // A reset starts the count again, which is no negative rate.
    const rate = Math.max(0, deliveries - (earlier.get(consumer) ?? deliveries)) / seconds;
    points.set(consumer, { at, rate, lag, deadLetters });
    total.rate += rate;
    total.lag += lag;
  }
  const recent = (name: string): Point[] => (history.get(name) ?? []).filter((point) => point.at > at - SPAN);
  return new Map([...points].map(([name, point]) => [name, [...recent(name), point]]));
}
