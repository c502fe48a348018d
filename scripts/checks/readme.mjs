import { existsSync, readdirSync } from 'node:fs';
import { join } from 'node:path';
import { fromRoot } from '../support/paths.mjs';
import { ensurePrisma } from '../support/prisma.mjs';
import { main } from '../support/process.mjs';
import { setUp } from '../support/set-up.mjs';
import { checkQuotes } from './readme/quotes.mjs';

await main(async ([folder = fromRoot()]) => {
  await setUp();
  await ensurePrisma();
  // This import is late because a fresh clone has no TypeScript before `setUp`.
  const { compileBlocks } = await import('./readme/compile.mjs');
  const problems = checkQuotes(join(folder, 'docs'));
  for (const page of [join(folder, 'README.md'), ...recipesIn(join(folder, 'docs/recipes'))]) {
    problems.push(...(await compileBlocks(page)));
  }
  if (problems.length > 0) throw new Error(problems.join('\n'));
  console.log('The code of the README and the recipes compiles, and the docs quote the sample as it is.');
});

function recipesIn(folder) {
  return existsSync(folder) ? readdirSync(folder).map((page) => join(folder, page)) : [];
}
