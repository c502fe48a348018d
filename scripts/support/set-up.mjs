import { ensureDependencies } from './dependencies.mjs';
import { ensureLibrary } from './library.mjs';

/** Takes a fresh clone to a built one, and does next to nothing when it already is. */
export async function setUp() {
  await ensureDependencies();
  await ensureLibrary();
}
