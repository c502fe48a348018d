const { createTransformer } = require('@swc/jest');
// These options match tsconfig.json. Only `npm run typecheck` checks the types.
const options = require('./swc.json');

const swc = createTransformer({ ...options, sourceMaps: true });

/** Compiles TypeScript with swc, which is many times faster than tsc. */
module.exports = {
  getCacheKey: swc.getCacheKey,
  process(source, file, jestOptions) {
    const { code, map } = swc.process(source, file, jestOptions);
    // With swc's names Jest would name each stack frame after the function that it calls. tsc writes none.
    return { code, map: { ...JSON.parse(map), names: [] } };
  },
};
