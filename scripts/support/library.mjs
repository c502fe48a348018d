import { createHash } from 'node:crypto';
import { chmodSync, existsSync, readdirSync, readFileSync, renameSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { buildPage } from './page.mjs';
import { fromRoot } from './paths.mjs';
import { withScratch } from './scratch.mjs';
import { compile } from './tools.mjs';

const CONFIGURATION = ['package-lock.json', 'tsconfig.json', 'tsconfig.build.json', 'tsconfig.esm.json'];
const STAMP = fromRoot('.cache/dist.sha256');

export async function ensureLibrary() {
  const outputs = [STAMP, fromRoot('dist/cjs/index.js'), fromRoot('dist/esm/index.js')];
  if (outputs.every(existsSync) && readFileSync(STAMP, 'utf8') === hashInputs()) return;
  await buildLibrary();
}

/** Builds in a temporary folder and then swaps, so dist/ never holds a failed build or the output of a deleted file. */
export async function buildLibrary() {
  console.error('Building the library');
  const inputs = hashInputs();
  await withScratch(fromRoot('.cache'), async (scratch) => {
    const dist = join(scratch, 'dist');
    // Only one build checks types, so that each error is shown once. Both must end before their folder is removed.
    const builds = [
      compile('tsconfig.build.json', '--outDir', join(dist, 'cjs')),
      compile('tsconfig.esm.json', '--outDir', join(dist, 'esm'), '--noCheck'),
    ];
    await Promise.allSettled(builds);
    await Promise.all(builds);
    await buildPage(dist);
    writeFileSync(join(dist, 'esm/package.json'), '{ "type": "module" }\n');
    // npm does this when it installs, but not again for a linked checkout that is rebuilt.
    chmodSync(join(dist, 'cjs/cli/bin.js'), 0o755);

    rmSync(fromRoot('dist'), { recursive: true, force: true });
    renameSync(dist, fromRoot('dist'));
  });
  writeFileSync(STAMP, inputs);
}

function hashInputs() {
  const sources = ['lib', 'page'].flatMap((folder) =>
    readdirSync(fromRoot(folder), { recursive: true })
      .filter((file) => /\.(tsx?|css|html|svg)$/.test(file))
      .map((file) => join(folder, file)),
  );
  const hash = createHash('sha256');
  for (const file of [...CONFIGURATION, ...sources.sort()]) {
    hash.update(`\0${file}\0`).update(readFileSync(fromRoot(file)));
  }
  return hash.digest('hex');
}
