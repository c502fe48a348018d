const { randomInt } = require('node:crypto');

/** The default is fixed, so that a run fails because of a change and not by chance. */
const DEFAULT_SEED = 20_240_611;
const LARGEST_SEED = 2 ** 31 - 2;

/** Sets TEST_SEED for all workers of the run, and prints it. */
module.exports = function chooseSeed() {
  const wanted = process.env.TEST_SEED || DEFAULT_SEED;
  const seed = wanted === 'random' ? randomInt(1, LARGEST_SEED) : Number(wanted);
  if (!Number.isInteger(seed) || seed < 1 || seed > LARGEST_SEED) {
    throw new Error(`TEST_SEED must be 'random' or a whole number from 1 to ${LARGEST_SEED}, but it is '${wanted}'.`);
  }
  process.env.TEST_SEED = String(seed);
  console.error(`Random test data comes from TEST_SEED=${seed}`);
};
