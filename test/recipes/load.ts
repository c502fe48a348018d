import { mkdirSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';

const ROOT = join(__dirname, '../..');

/** Runs a recipe's code as it stands in the docs, and returns the exports of all of its named blocks. */
export function loadRecipe(name: string): any {
  const folder = join(ROOT, 'build/recipes', name);
  mkdirSync(folder, { recursive: true });
  const page = readFileSync(join(ROOT, 'docs/recipes', `${name}.md`), 'utf8');
  const blocks = [...page.matchAll(/^```ts\r?\n\/\/ (\S+\.ts)\r?\n([^]*?)^```/gm)];
  for (const [, file, code] of blocks) writeFileSync(join(folder, file!), code!);
  return Object.assign({}, ...blocks.map(([, file]) => jest.requireActual(join(folder, file!))));
}
