/** Returns the item that the fault's plan selects. */
export const choose = (items, { target }) => items[target % items.length];
