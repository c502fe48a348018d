import { createHash } from 'node:crypto';
import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { fromRoot } from './paths.mjs';

/** Bundles page/ into one HTML document, and writes it as the module that lib/dashboard/built-page.d.ts declares. */
export async function buildPage(dist) {
  const [script, style] = await Promise.all([bundle('page/main.tsx'), bundle('page/styles/main.css')]);
  // Preact's licence asks for its notice in every copy.
  const licence = `/*! This page includes Preact.\n\n${readFileSync(fromRoot('node_modules/preact/LICENSE'), 'utf8')}*/\n`;
  const code = licence + script;
  const html = readFileSync(fromRoot('page/index.html'), 'utf8')
    .replace('<!-- style -->', () => `<style>${style}</style>`)
    .replace('<!-- script -->', () => `<script>${code}</script>`);
  const page = JSON.stringify({ html, scriptHash: hashOf(code), styleHash: hashOf(style) });
  writeFileSync(join(dist, 'cjs/dashboard/built-page.js'), `exports.page = ${page};\n`);
  writeFileSync(join(dist, 'esm/dashboard/built-page.js'), `export const page = ${page};\n`);
}

async function bundle(entry) {
  // This import is late because a fresh clone has no esbuild before its dependencies are installed.
  const { build } = await import('esbuild');
  const { outputFiles } = await build({
    entryPoints: [fromRoot(entry)],
    bundle: true,
    minify: true,
    write: false,
    target: ['chrome123', 'firefox124', 'safari17.5'],
  });
  return outputFiles[0].text;
}

/** A browser hashes an inline script after it has turned CRLF, which a Windows checkout has, into LF. */
function hashOf(text) {
  return `sha256-${createHash('sha256').update(text.replaceAll('\r\n', '\n')).digest('base64')}`;
}
