import { createHash } from 'node:crypto';

/** Returns a generator that depends only on the seed and the name, so that using one does not affect the others. */
export function randomFor(seed, name) {
  let state = createHash('sha256').update(`${seed}/${name}`).digest().readUInt32LE();
  // mulberry32
  const next = () => {
    let bits = (state = (state + 0x6d2b79f5) | 0);
    bits = Math.imul(bits ^ (bits >>> 15), bits | 1);
    bits ^= bits + Math.imul(bits ^ (bits >>> 7), bits | 61);
    return ((bits ^ (bits >>> 14)) >>> 0) / 2 ** 32;
  };
  const between = (low, high) => low + Math.floor(next() * (high - low + 1));
  return {
    between,
    chance: (share) => next() < share,
    pick: (items) => items[between(0, items.length - 1)],
    /** Returns a function that draws every item once, in random order, before it repeats any. */
    deck(items) {
      let left = [];
      return () => {
        if (left.length === 0) left = [...items];
        return left.splice(between(0, left.length - 1), 1)[0];
      };
    },
  };
}
