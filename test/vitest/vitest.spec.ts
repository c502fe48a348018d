import { spawnSync } from 'node:child_process';
import { dirname, join } from 'node:path';

interface Report {
  testResults: { message: string; assertionResults: { status: string; failureMessages: string[] }[] }[];
}

it("passes this folder's tests of the built package under Vitest", () => {
  const vitest = join(dirname(require.resolve('vitest/package.json')), 'vitest.mjs');

  const { stdout, stderr, status } = spawnSync(process.execPath, [vitest, 'run', '--reporter=json'], {
    cwd: __dirname,
    encoding: 'utf8',
    timeout: 55_000,
  });

  const files = stdout.startsWith('{') ? (JSON.parse(stdout) as Report).testResults : [];
  const tests = files.flatMap(({ assertionResults }) => assertionResults);
  expect({
    status,
    problems: [...files.flatMap(({ message }) => message || []), ...tests.flatMap((test) => test.failureMessages)],
    passed: tests.filter((test) => test.status === 'passed').length,
    output: status === 0 && files.length > 0 ? '' : stdout + stderr,
  }).toEqual({ status: 0, problems: [], passed: 5, output: '' });
});
