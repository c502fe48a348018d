/** test/jest/choose-seed.js sets and prints it. */
export const SEED = Number(process.env.TEST_SEED);

/** Returns a generator of whole numbers below a bound. It yields the same numbers for the same TEST_SEED. */
export function seededRandom() {
  let state = SEED;
  return (bound: number) => {
    state = (state * 48_271) % 0x7fff_ffff;
    return state % bound;
  };
}
