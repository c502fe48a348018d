// Loads the build that the test chose. Other files of the worker import only types from the library.
import { writeSync } from 'node:fs';
import { createRequire } from 'node:module';
import { join } from 'node:path';
import type { Report, WorkerConfig } from './protocol';

export const config: WorkerConfig = JSON.parse(process.argv[2]!);

// A package that requires its own name goes through its `exports`, so only the public API can be reached.
const requireFromBuild = createRequire(join(config.folder, 'package.json'));
export const library: typeof import('nest-jetstream') = requireFromBuild('nest-jetstream');
export const sqlLibrary: typeof import('nest-jetstream/sql') = requireFromBuild('nest-jetstream/sql');

/** Writes synchronously, so that the test gets the line even if the process is killed next. */
export function report(line: Report): void {
  const bytes = Buffer.from(`${JSON.stringify(line)}\n`);
  let written = 0;
  while (written < bytes.length) written += writeSync(1, bytes, written);
}
