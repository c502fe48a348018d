import { readdirSync } from 'node:fs';

/** What is in `lib/`, from the bottom up. Each imports only from itself and from earlier rows. */
const LAYERS = [
  ['util'],
  ['errors', 'broker'],
  ['delivery', 'topology'],
  ['ordering'],
  ['storage'],
  ['interceptors'],
  ['config', 'codecs'],
  ['publishing', 'sourcing'],
  ['requests'],
  ['runtime'],
  ['admin'],
  ['telemetry'],
  ['nest', 'cli'],
  ['jetstream.module', 'sql', 'testing'],
  ['index'],
];
/** The runtime starts these, and hands them its `Services`, `Engine` and `Route`, which they know as types alone. */
const STARTED_BY_RUNTIME = ['publishing', 'sourcing', 'requests'];
const KNOW_NEST = ['requests', 'nest', 'jetstream.module', 'sql', 'testing'];
const KNOW_THE_CLIENT = ['broker', 'cli'];

const entries = readdirSync(new URL('../../lib', import.meta.url));
const present = entries.map((name) => name.replace(/\.ts$/, ''));
// `options.ts` has only the types of the public options.
const unplaced = present.filter((name) => name !== 'options' && !LAYERS.flat().includes(name));
if (unplaced.length > 0) throw new Error(`Give lib/${unplaced[0]} a place in scripts/checks/layers.mjs`);

function forbiddenTo(name, level) {
  const upward = LAYERS.slice(level)
    .flat()
    .filter((other) => other !== name)
    .map((other) => ({
      regex: `^(\\./|(\\.\\./)+)${other}${entries.includes(other) ? '/' : '\\.js$'}`,
      message: `${other} is not below ${name}; see scripts/checks/layers.mjs.`,
      allowTypeImports: other === 'runtime' && STARTED_BY_RUNTIME.includes(name),
    }));
  const nest = { group: ['@nestjs/*'], message: `${name} knows nothing of Nest.` };
  const client = { group: ['@nats-io/*'], message: 'Go through the broker port.', allowTypeImports: true };
  return [...upward, ...(KNOW_NEST.includes(name) ? [] : [nest]), ...(KNOW_THE_CLIENT.includes(name) ? [] : [client])];
}

/** ESLint configurations that keep the imports in `lib/` pointing one way. */
export const importDirection = LAYERS.flatMap((names, level) =>
  names.map((name) => ({
    files: [`lib/${name}.ts`, `lib/${name}/**/*.ts`],
    rules: { '@typescript-eslint/no-restricted-imports': ['error', { patterns: forbiddenTo(name, level) }] },
  })),
);
