import { join } from 'node:path';
import { fromRoot } from '../../support/paths.mjs';
import { shell } from '../shell.mjs';

/** Packs the library, which must be built already, and resolves to the tarball's path. */
export async function pack(folder) {
  const output = await shell(`npm pack --json --ignore-scripts --pack-destination "${folder}"`, fromRoot());
  return join(folder, JSON.parse(output)[0].filename);
}

export async function checkTarball(tarball, passed) {
  await shell(`npx --no -- publint run "${tarball}" --strict`, fromRoot());
  passed('publint finds no problem');
  await shell(`npx --no -- attw "${tarball}" --no-definitely-typed`, fromRoot());
  passed('the types of each entry point resolve in every module mode');
}
