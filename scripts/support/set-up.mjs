import { ensureDependencies } from './dependencies.mjs';
import { ensureLibrary } from './library.mjs';

/** Installs the dependencies and builds the library, unless they are up to date. */
export async function setUp() {
  await ensureDependencies();
  await ensureLibrary();
}
