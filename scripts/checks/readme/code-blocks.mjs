import { readFileSync } from 'node:fs';

const FENCED = /^( *)(`{3,})(.*)\n([^]*?)^ *\2 *$/gm;

/** Returns the TypeScript blocks of a Markdown file. A first line such as `// main.ts` gives a block its `name`. */
export function codeBlocks(file) {
  const text = readText(file);
  return [...text.matchAll(FENCED)]
    .filter(([, , , info]) => /^(ts|typescript)\b/.test(info.trim()))
    .map(({ 1: indent, 4: body, index }) => {
      const code = body.replace(new RegExp(`^${indent}`, 'gm'), '');
      const name = /^\/\/ ([\w./-]+\.[cm]?ts)\n/.exec(code)?.[1];
      return { name, code, line: text.slice(0, index).split('\n').length + 1 };
    });
}

export const readText = (file) => readFileSync(file, 'utf8').replaceAll('\r\n', '\n');
