/** `payWithin` is how long the stock is held for a payment. The ticket's is short enough to watch it expire. */
export const CATALOGUE = {
  mug: { cents: 900, payWithin: '15m' },
  rug: { cents: 12_000, payWithin: '15m' },
  ticket: { cents: 4500, payWithin: '2s' },
};

export type Sku = keyof typeof CATALOGUE;
