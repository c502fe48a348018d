import type { Sku } from './catalogue.js';

export type State =
  'new' | 'reserving' | 'charging' | 'shipping' | 'shipped' | 'expired' | 'cancelled' | 'refunding' | 'refunded';

/** The state that each event leads to. An event is the last token of its subject. No path leads back. */
const TRANSITIONS: Record<State, Record<string, State>> = {
  new: { placed: 'reserving' },
  reserving: { reserved: 'charging', 'sold-out': 'cancelled', 'stock-timed-out': 'cancelled' },
  charging: { charged: 'shipping', declined: 'cancelled', 'payment-timed-out': 'expired' },
  shipping: { shipped: 'shipped' },
  shipped: {},
  // A timeout does not stop the charge, so an expired order still waits for its result.
  expired: { charged: 'refunding', declined: 'cancelled' },
  cancelled: { charged: 'refunding' },
  refunding: { refunded: 'refunded' },
  refunded: {},
};

export const FINAL_STATES: State[] = ['shipped', 'cancelled', 'refunded'];

export interface Order {
  id: string;
  sku: Sku;
  units: number;
  cents: number;
  state: State;
  /** Every event so far, oldest first. */
  events: string[];
}

/** Looks at all events, not only the newest: an early one counts when its state comes, and a stale one never does. */
export function nextState({ state, events }: Order): State | undefined {
  return events.map((event) => TRANSITIONS[state][event]).find(Boolean);
}
