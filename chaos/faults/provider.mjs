import { rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { sleep } from '../wait.mjs';

/** While this file exists, the jobs of the handler with a circuit breaker fail. */
export const outageFile = (folder) => join(folder, 'provider-is-down');

export async function stopProvider({ folder }, plan) {
  writeFileSync(outageFile(folder), '');
  await sleep(plan.millis);
  rmSync(outageFile(folder));
  return 'provider';
}
