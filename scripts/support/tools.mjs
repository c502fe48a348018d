import { fromRoot } from './paths.mjs';
import { runNode } from './process.mjs';

// The tools are run by their entry files rather than through node_modules/.bin, whose Windows shims need a shell.
export const JEST = [
  // PGlite and Nest 12 need ES modules.
  '--experimental-vm-modules',
  '--disable-warning=ExperimentalWarning',
  // Optimising PGlite's WebAssembly takes longer than its tests do.
  '--liftoff-only',
  fromRoot('node_modules/jest/bin/jest.js'),
];
export const NEST = fromRoot('node_modules/@nestjs/cli/bin/nest.js');
const TSC = fromRoot('node_modules/typescript/bin/tsc');

export async function compile(project, ...args) {
  if ((await runNode([TSC, '-p', project, ...args])) !== 0) throw new Error(`${project} does not compile.`);
}
