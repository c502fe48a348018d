const { join } = require('node:path');
const base = require('../../jest.config.js');

/** @type {import('jest').Config} */
module.exports = {
  ...base,
  rootDir: '../..',
  roots: [
    '<rootDir>/test/nest12',
    '<rootDir>/test/nest',
    '<rootDir>/test/harness',
    '<rootDir>/test/cron',
    '<rootDir>/test/dashboard',
    '<rootDir>/sample',
  ],
  // The conformance suite and the other tests of cron and of the dashboard are left out, as Nest plays no part in them.
  testPathIgnorePatterns: [
    '/node_modules/',
    '<rootDir>/test/harness/conformance',
    '<rootDir>/test/cron/(?!declaring)',
    '<rootDir>/test/dashboard/(?!module|limits)',
  ],
  resolver: join(__dirname, 'resolver.js'),
  // Nest 12 is ESM only, so all that imports it must be too.
  extensionsToTreatAsEsm: ['.ts'],
  // Only CommonJS modules can be shared between test files.
  testEnvironment: 'node',
  transform: { '\\.ts$': ['ts-jest', { tsconfig: join(__dirname, 'tsconfig.json'), useESM: true }] },
};
