import { randomInt } from 'node:crypto';
import { parseArgs } from 'node:util';
import { BREAKS } from './breaks.mjs';
import { FAULT_SETS, FAULTS } from './faults/index.mjs';
import { HANDLERS } from './handlers.cjs';

export const USAGE = `Usage: npm run chaos -- [flags]

Runs a service on a three-node cluster under load and faults, and checks its history. It needs PostgreSQL's programs and
the machine to itself. docs/reliability.md describes the faults, the checks and the breaks.

  --seed N       the first seed (default: a random one)
  --seeds N      how many seeds to run, counting up (1)
  --seconds N    how long load and faults last (30)
  --rate N       messages a second (1000)
  --plain N      the percentage of them for the plain handler, which is the cheapest (${HANDLERS.plain.share})
  --workers N    worker processes, at least 3 (3)
  --faults LIST  sets or single faults, separated by commas (all)
  --soak         600 seconds at a lower rate, with no worker restarted; heap, timers and subscriptions must not grow
  --no-jit       run the workers and the publisher in V8's interpreter, so that compiled code does not add to their heaps
  --break NAME   a short run that breaks a guarantee on purpose, and passes only if its check fails. 'all' runs each
  --keep         keep the history of a run that passes

Sets:   ${Object.keys(FAULT_SETS).join(', ')}
Faults: ${Object.keys(FAULTS).join(', ')}
Breaks: ${Object.keys(BREAKS).join(', ')}`;

const text = { type: 'string' };
const flag = { type: 'boolean' };
const OPTIONS = {
  seed: text,
  seeds: text,
  seconds: text,
  rate: text,
  plain: text,
  workers: text,
  faults: text,
  break: text,
};

/** Returns the settings of each run that the arguments ask for, or undefined for `--help`. Throws if they are invalid. */
export function runsFor(args) {
  const { values } = parseArgs({
    args,
    options: { ...OPTIONS, soak: flag, 'no-jit': flag, keep: flag, help: { ...flag, short: 'h' } },
  });
  if (values.help) return undefined;
  const integer = (name, min, max) => {
    if (values[name] === undefined) return undefined;
    if (/^\d+$/.test(values[name]) && values[name] >= min && values[name] <= max) return Number(values[name]);
    throw new Error(`--${name} takes a whole number from ${min} to ${max}, not '${values[name]}'.`);
  };
  const given = withoutEmpty({
    seconds: integer('seconds', values.soak ? 40 : 12, 3600),
    rate: integer('rate', 200, 20_000),
    plain: integer('plain', 10, 95),
    workers: integer('workers', 3, 8),
    faults: values.faults?.split(',').flatMap(faultsNamed),
    soak: values.soak,
    noJit: values['no-jit'],
    keep: values.keep,
  });
  if (values.soak && given.faults?.some((kind) => kind === 'worker-kill' || kind === 'worker-term')) {
    throw new Error(
      'A soak needs workers that are never restarted, so --faults cannot have worker-kill, worker-term or a set with them.',
    );
  }
  const first = integer('seed', 0, 2 ** 32) ?? randomInt(1_000_000);
  const seeds = Array.from({ length: integer('seeds', 1, 1000) ?? 1 }, (_, index) => first + index);
  const defaults = { seconds: 30, rate: 1000, plain: HANDLERS.plain.share, workers: 3, faults: FAULT_SETS.all };
  if (values.soak) Object.assign(defaults, { seconds: 600, rate: 300, faults: FAULT_SETS.soak });
  return seeds.flatMap((seed) =>
    variants(values.break).map((variant) => ({ ...defaults, ...variant, ...given, seed })),
  );
}

/** Returns the flags that repeat this run. */
export function flagsFor({ seed, seconds, rate, plain, workers, faults, soak, noJit, breaks }) {
  const set = Object.keys(FAULT_SETS).find((name) => String(FAULT_SETS[name]) === String(faults));
  const load = `--seconds ${seconds} --rate ${rate} --plain ${plain}`;
  const flags = `--seed ${seed} ${load} --workers ${workers} --faults ${set ?? faults}`;
  return `${flags}${soak ? ' --soak' : ''}${noJit ? ' --no-jit' : ''}${breaks ? ` --break ${breaks}` : ''}`;
}

function variants(name) {
  if (name === undefined) return [{}];
  if (name !== 'all' && !Object.hasOwn(BREAKS, name)) throw new Error(`--break has no value '${name}'.`);
  const short = { seconds: 12, rate: 1000, faults: FAULT_SETS.graceful };
  return (name === 'all' ? Object.keys(BREAKS) : [name]).map((breaks) => ({
    ...short,
    ...BREAKS[breaks].settings,
    breaks,
  }));
}

function faultsNamed(name) {
  if (Object.hasOwn(FAULT_SETS, name)) return FAULT_SETS[name];
  if (Object.hasOwn(FAULTS, name)) return [name];
  throw new Error(`--faults has no set or fault '${name}'.`);
}

function withoutEmpty(object) {
  return Object.fromEntries(Object.entries(object).filter(([, value]) => value !== undefined));
}
