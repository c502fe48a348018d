import { mkdirSync, mkdtempSync } from 'node:fs';
import { join } from 'node:path';
import { removeFolder } from '../../fixtures/cleanup.cjs';

/**
 * Calls `use` with a temporary folder, and removes the folder afterwards. The folder is inside `parent`, because a
 * rename is atomic only within one file system.
 */
export async function withScratch(parent, use) {
  mkdirSync(parent, { recursive: true });
  const scratch = mkdtempSync(join(parent, 'scratch-'));
  const remove = () => removeFolder(scratch);
  // Ctrl-C skips `finally`.
  process.once('exit', remove);
  try {
    return await use(scratch);
  } finally {
    process.off('exit', remove);
    remove();
  }
}
