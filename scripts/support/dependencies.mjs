import { existsSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { fromRoot } from './paths.mjs';
import { run } from './process.mjs';

/** Installs missing dependencies of the project, or of a folder that has its own package.json. */
export async function ensureDependencies(folder = '') {
  if (matchesLockfile(fromRoot(folder))) return;
  console.error(`Installing dependencies${folder && ` of ${folder}`}`);
  // On Windows npm is a .cmd file, which only a shell can start.
  const options = { shell: true, cwd: fromRoot(folder) };
  const code = await run('npm ci --include=dev --no-audit --no-fund --loglevel=error', [], options);
  if (code !== 0) throw new Error('npm ci failed.');
}

/** Reads npm's own record of what it installed, so that an install made by hand counts too. */
export function matchesLockfile(project) {
  const record = join(project, 'node_modules/.package-lock.json');
  if (!existsSync(record)) return false;
  const installed = readPackages(record);

  return Object.entries(readPackages(join(project, 'package-lock.json'))).every(([path, locked]) => {
    if (path === '') return true;
    // Optional packages are mostly binaries for other platforms.
    if (!installed[path]) return locked.optional === true;
    return installed[path].version === locked.version && existsSync(join(project, path));
  });
}

function readPackages(lockfile) {
  return JSON.parse(readFileSync(lockfile, 'utf8')).packages;
}
