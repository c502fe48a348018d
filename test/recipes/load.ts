import { mkdirSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';

const ROOT = join(__dirname, '../..');

/** Runs a recipe's code as it stands in the docs, and returns the exports of all of its blocks. */
export async function loadRecipe(recipe: string, folder = join(ROOT, 'build/recipes', recipe)): Promise<any> {
  const { codeBlocks } = await import('../../scripts/checks/readme/code-blocks.mjs');
  const blocks = codeBlocks(join(ROOT, 'docs/recipes', `${recipe}.md`));
  mkdirSync(folder, { recursive: true });
  for (const { name, code } of blocks) writeFileSync(join(folder, name!), code);
  return Object.assign({}, ...blocks.map(({ name }) => jest.requireActual(join(folder, name!))));
}
