import { existsSync, readdirSync } from 'node:fs';
import { basename, join } from 'node:path';
import { fromRoot } from '../../support/paths.mjs';
import { codeBlocks, readText } from './code-blocks.mjs';

/** Returns the problems in a folder's pages: a block that starts with `// sample/<path>` must be a part of that file. */
export function checkQuotes(folder) {
  const pages = existsSync(folder) ? readdirSync(folder).filter((page) => page.endsWith('.md')) : [];
  return pages.flatMap((page) =>
    codeBlocks(join(folder, page)).flatMap(({ code, line }) => {
      const [, path, quote] = /^\/\/ (sample\/.*)\n([^]*)/.exec(code) ?? [];
      if (!path) return [];
      const at = `${basename(folder)}/${page}:${line}`;
      if (!existsSync(fromRoot(path))) return `${at}: there is no ${path}.`;
      return readText(fromRoot(path)).includes(quote.trim()) ? [] : `${at}: ${path} does not hold this code.`;
    }),
  );
}
