const base = require('../../jest.config.js');

/** @type {import('jest').Config} */
module.exports = {
  ...base,
  rootDir: '../..',
  roots: ['<rootDir>/test/compatibility'],
  // These files do not end in .spec.ts, so that `npm test` does not find them. They need the built releases.
  testRegex: '\\.compat\\.ts$',
  // Each test starts several processes, one after another.
  testTimeout: 180_000,
  maxWorkers: 2,
};
