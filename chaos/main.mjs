import { mkdirSync, mkdtempSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { cleanUpOnExit, removeFolder } from '../fixtures/cleanup.cjs';
import { fromRoot } from '../scripts/support/paths.mjs';
import { BREAKS } from './breaks.mjs';
import { check } from './checks/index.cjs';
import { flagsFor, runsFor, USAGE } from './flags.mjs';
import { printFigures, printLevels, printViolations, sumOf } from './report.mjs';
import { runSeed } from './run.mjs';
import { interrupt, isInterrupted } from './wait.mjs';

const RUNS = fromRoot('.cache/chaos');

async function main(args) {
  let runs;
  try {
    runs = runsFor(args);
  } catch ({ message }) {
    console.error(`${message}\n\n${USAGE}`);
    return 2;
  }
  if (!runs) return console.log(USAGE);

  const results = [];
  for (const settings of runs) {
    results.push(await runAndCheck(settings));
    if (isInterrupted()) return 130;
  }
  const passed = results.filter((result) => result.passed).length;
  console.log(`\n${passed} of ${runs.length} passed`);
  if (runs.length > 1) printFigures(sumOf(results.flatMap(({ figures }) => figures ?? [])));
  return passed === runs.length ? 0 : 1;
}

async function runAndCheck(settings) {
  console.log(`\nnpm run chaos -- ${flagsFor(settings)}`);
  mkdirSync(RUNS, { recursive: true });
  const folder = mkdtempSync(join(RUNS, `seed-${settings.seed}-`));
  let result = { passed: false };
  try {
    const { events, ...state } = await runSeed(folder, settings);
    writeFileSync(join(folder, 'state.json'), JSON.stringify(state));
    result = checkAndReport({ events, ...state });
  } catch (error) {
    if (!isInterrupted()) console.log(`  The run could not be finished: ${error.stack}`);
  }
  const keepsHistory = !isInterrupted() && (settings.keep || !result.passed);
  if (keepsHistory) console.log(`  History and logs: ${folder}`);
  else removeFolder(folder);
  if (result.passed) console.log('  Passed');
  else if (!isInterrupted()) console.log(`  FAILED. Repeat it with: npm run chaos -- ${flagsFor(settings)}`);
  return result;
}

function checkAndReport(run) {
  const { violations, figures, levels } = check(run);
  printFigures(figures);
  printLevels(levels);
  printViolations(violations);
  const expected = BREAKS[run.settings.breaks]?.caughtBy;
  if (!expected) return { figures, passed: Object.keys(violations).length === 0 };
  const missed = expected.filter((name) => !violations[name]);
  console.log(missed.length > 0 ? `  Not caught by: ${missed.join(', ')}` : `  Caught by: ${expected.join(', ')}`);
  return { figures, passed: missed.length === 0 };
}

cleanUpOnExit();
for (const signal of ['SIGINT', 'SIGTERM', 'SIGHUP']) process.on(signal, interrupt);
process.exit(await main(process.argv.slice(2)));
