import { parseArgs } from 'node:util';

const OPTIONS = {
  rounds: { type: 'string', default: '5' },
  scale: { type: 'string', default: '1' },
  help: { type: 'boolean', short: 'h' },
};

const usage = (scenarios) => `Usage: npm run bench -- [scenario...] [flags]

  --rounds N   how often each contender runs (5)
  --scale X    multiplies the message counts (1)

Scenarios (default: all): ${scenarios.join(', ')}
docs/performance.md says what each one measures.`;

/** Returns the parsed arguments. It exits the process on `--help` or an invalid argument. */
export function readFlags(scenarios) {
  try {
    const { values, positionals } = parseArgs({ allowPositionals: true, options: OPTIONS });
    if (values.help) {
      console.log(usage(scenarios));
      process.exit(0);
    }
    const [rounds, scale] = [Number(values.rounds), Number(values.scale)];
    const unknown = positionals.find((name) => !scenarios.includes(name));
    if (unknown !== undefined) throw new Error(`There is no scenario '${unknown}'.`);
    if (!Number.isInteger(rounds) || rounds < 1) throw new Error('--rounds takes a whole number from 1.');
    if (!(scale > 0 && scale < Infinity)) throw new Error('--scale takes a number above 0.');
    return { positionals, rounds, scale };
  } catch ({ message }) {
    console.error(`${message}\n\n${usage(scenarios)}`);
    process.exit(2);
  }
}
