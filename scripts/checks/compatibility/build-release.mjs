import { existsSync, mkdirSync, readFileSync, renameSync } from 'node:fs';
import { join } from 'node:path';
import { fromRoot } from '../../support/paths.mjs';
import { capture } from '../../support/process.mjs';
import { withScratch } from '../../support/scratch.mjs';
import { compile } from '../../support/tools.mjs';
import { shell } from '../shell.mjs';

// A release lies inside the project, so Node finds the project's node_modules from there.
const CACHE = fromRoot('.cache/releases');
const SOURCES = ['lib', 'package.json', 'package-lock.json', 'tsconfig.json', 'tsconfig.build.json'];

/** Returns the folder of the release as a built package. The first call builds it from the git history. */
export async function ensureRelease(release) {
  const folder = join(CACHE, release.commit);
  if (!existsSync(folder)) await build(release, folder);
  if (!hasItsDependencies(folder)) await installDependencies(release, folder);
  return folder;
}

/** Builds aside and then renames, so the cache never holds half a build. */
async function build(release, folder) {
  requireCommit(release);
  console.error(`Building release ${release.version}`);
  await withScratch(CACHE, async (scratch) => {
    const archive = join(scratch, 'sources.tar');
    const project = join(scratch, 'project');
    mkdirSync(project);
    capture('git', ['archive', '--output', archive, release.commit, ...SOURCES], { cwd: fromRoot() });
    capture('tar', ['-xf', archive, '-C', project]);
    // Types are not checked, because the installed type packages can be newer than the release.
    await compile(join(project, 'tsconfig.build.json'), '--noCheck', '--declaration', 'false');
    renameSync(project, folder);
  });
}

function requireCommit({ version, commit }) {
  try {
    capture('git', ['cat-file', '-e', `${commit}^{commit}`], { cwd: fromRoot() });
  } catch (error) {
    throw new Error(
      `Release ${version} is built from commit ${commit}, which git cannot find here.\n` +
        'In a shallow clone, run `git fetch --unshallow`. In a copy without history, use `git clone` instead.\n' +
        error.message,
      { cause: error },
    );
  }
}

/** True if each direct dependency, as Node finds it from the release, has the version in the release's lock file. */
function hasItsDependencies(folder) {
  const { packages } = readJson(join(folder, 'package-lock.json'));
  return Object.keys(packages[''].dependencies).every((name) => {
    const path = `node_modules/${name}`;
    const manifest = [folder, fromRoot()].map((parent) => join(parent, path, 'package.json')).find(existsSync);
    return manifest !== undefined && readJson(manifest).version === packages[path].version;
  });
}

/** Peer dependencies are left out, because the release and the test's application must share one copy of Nest. */
async function installDependencies({ version }, folder) {
  console.error(`Installing the dependencies of release ${version}`);
  await shell('npm ci --omit=dev --omit=peer --ignore-scripts --no-audit --no-fund --loglevel=error', folder);
}

function readJson(file) {
  return JSON.parse(readFileSync(file, 'utf8'));
}
