import { join } from 'node:path';
import { fromRoot } from '../support/paths.mjs';
import { main } from '../support/process.mjs';
import { setUp } from '../support/set-up.mjs';
import { checkQuotes } from './readme/quotes.mjs';

await main(async ([folder = fromRoot()]) => {
  await setUp();
  // This import is late because a fresh clone has no TypeScript before `setUp`.
  const { compileBlocks } = await import('./readme/compile.mjs');
  const problems = [...(await compileBlocks(join(folder, 'README.md'))), ...checkQuotes(join(folder, 'docs'))];
  if (problems.length > 0) throw new Error(problems.join('\n'));
  console.log("The README's code compiles, and the docs quote the sample as it is.");
});
