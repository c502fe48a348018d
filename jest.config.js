/** @type {import('jest').Config} */
module.exports = {
  testEnvironment: '<rootDir>/test/jest/shared-environment.js',
  runtime: '<rootDir>/test/jest/shared-runtime.js',
  roots: ['<rootDir>/test', '<rootDir>/sample'],
  testRegex: '\\.spec\\.ts$',
  // These have dependencies of their own, and `check:package` and `test:nest12` run them.
  modulePathIgnorePatterns: ['<rootDir>/test/package/'],
  testPathIgnorePatterns: [
    '/node_modules/',
    '<rootDir>/test/nest12/',
    ...(process.env.LEAVE_OUT_SLOW ? ['\\.slow\\.spec'] : []),
  ],
  transform: { '\\.ts$': '<rootDir>/test/jest/transformer.js' },
  moduleNameMapper: {
    '^nest-jetstream$': '<rootDir>/lib/index.ts',
    '^nest-jetstream/contracts$': '<rootDir>/lib/contracts/index.ts',
    '^nest-jetstream/dashboard$': '<rootDir>/lib/dashboard/index.ts',
    '^nest-jetstream/sql$': '<rootDir>/lib/sql/index.ts',
    '^nest-jetstream/testing$': '<rootDir>/lib/testing/index.ts',
    '/built-page\\.js$': '<rootDir>/dist/cjs/dashboard/built-page.js',
    '^(\\.{1,2}/.*)\\.js$': '$1',
  },
  globalSetup: '<rootDir>/test/jest/choose-seed.js',
  testSequencer: '<rootDir>/test/jest/sequencer.js',
  testTimeout: 60_000,
  // The tests mostly wait on servers, so more workers than cores pays.
  maxWorkers: 6,
};
