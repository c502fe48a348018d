// The shared sandbox depends on where Jest keeps its state. This notices an upgrade of Jest that changes that.
import { spawnSync } from 'node:child_process';
import { mkdirSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { removeFolder, temporaryFolder } from '../../fixtures/cleanup.cjs';
import { onCleanup } from '../support/cleanup';

const COUNTER = 'exports.uses = 0;';

/** Runs these files in one process, and returns Jest's result for each test. */
function runJest(files: Record<string, string>) {
  const rootDir = temporaryFolder('jest');
  onCleanup(() => removeFolder(rootDir));
  for (const [name, text] of Object.entries(files)) {
    mkdirSync(dirname(join(rootDir, name)), { recursive: true });
    writeFileSync(join(rootDir, name), text);
  }
  const config = {
    rootDir,
    cacheDirectory: join(rootDir, 'cache'),
    transform: {},
    testEnvironment: join(__dirname, 'shared-environment.js'),
    runtime: join(__dirname, 'shared-runtime.js'),
  };
  const args = [require.resolve('jest/bin/jest'), '--runInBand', '--json', '--config', JSON.stringify(config)];
  const { testResults } = JSON.parse(spawnSync(process.execPath, args, { encoding: 'utf8', timeout: 50_000 }).stdout);
  return (testResults as any[]).flatMap((file) => file.assertionResults);
}

describe('test files that share a sandbox', () => {
  it('share packages, but not their own modules', () => {
    const spec = "it(`package ${++require('counter').uses}, own ${++require('./counter').uses}`, () => {});";

    const results = runJest({
      'node_modules/counter/index.js': COUNTER,
      'counter.js': COUNTER,
      'a.spec.js': spec,
      'b.spec.js': spec,
    });

    expect(results.map(({ title }) => title)).toEqual(['package 1, own 1', 'package 2, own 1']);
  });

  it('each start with real timers, and have their failures reported once', () => {
    const spec = `
      it('waits', () => new Promise((resolve) => setTimeout(resolve, 1)));
      it('fails', () => {
        jest.useFakeTimers();
        expect(1).toBe(2);
      });`;

    const results = runJest({ 'a.spec.js': spec, 'b.spec.js': spec });

    const ofOneFile = [
      { title: 'waits', status: 'passed' },
      { title: 'fails', status: 'failed', failureMessages: [expect.stringContaining('toBe')] },
    ];
    expect(results).toMatchObject([...ofOneFile, ...ofOneFile]);
  });
});
