import { fork } from 'node:child_process';
import { once } from 'node:events';
import { killOnExit } from '../../fixtures/cleanup.cjs';

export const median = (numbers) => [...numbers].sort((a, b) => a - b)[numbers.length >> 1];

/** Starts a file of bench/contenders in a process of its own. */
export function forkContender(name, config, options) {
  const child = fork(new URL(`../contenders/${name}.cjs`, import.meta.url), [JSON.stringify(config)], options);
  killOnExit(child);
  return child;
}

/** Runs a contender until it exits, and returns the result that it sends. */
export async function runContender(name, config, execArgv = []) {
  const child = forkContender(name, config, { execArgv });
  let result;
  child.once('message', (message) => (result = message));
  const [code] = await once(child, 'close');
  if (code !== 0 || !result) throw new Error(`The contender ${name} failed with exit code ${code}`);
  return result;
}

/**
 * Runs every contender once in each round, in an order that alternates, and prints each against the first, and the last
 * also against `otherPeers`. A ratio is taken within a round, so that a machine whose speed drifts affects both sides
 * alike. A contender returns `{ value, ...other figures }`.
 */
export async function compare(title, unit, rounds, contenders, otherPeers = []) {
  const names = Object.keys(contenders);
  const results = Object.fromEntries(names.map((name) => [name, []]));
  for (let round = 0; round < rounds; round++) {
    for (const name of round % 2 ? names.toReversed() : names) results[name].push(await contenders[name]());
  }

  const ratio = (name, peer, key) => {
    const ratios = results[name].map((result, round) => result[key] / results[peer][round][key]);
    return `×${figure(median(ratios))} (${figure(Math.min(...ratios))} to ${figure(Math.max(...ratios))})`;
  };
  const cell = (name, key) => {
    const middle = figure(median(results[name].map((result) => result[key])));
    return name !== names[0] && key in results[names[0]][0] ? `${middle} ${ratio(name, names[0], key)}` : middle;
  };
  const row = (name) => Object.keys(results[name][0]).map((key) => [key === 'value' ? unit : key, cell(name, key)]);
  console.log(`\n${title} (medians of ${rounds} rounds)`);
  console.table(Object.fromEntries(names.map((name) => [name, Object.fromEntries(row(name))])));
  for (const peer of otherPeers) console.log(`${names.at(-1)} against ${peer}: ${ratio(names.at(-1), peer, 'value')}`);
}

const figure = (number) => Number(number.toPrecision(3));
