import { tmpdir } from 'node:os';
import { findServer } from '../server/find.mjs';
import { main } from '../support/process.mjs';
import { withScratch } from '../support/scratch.mjs';
import { setUp } from '../support/set-up.mjs';
import { checkApp } from './package/app.mjs';
import { checkGitInstall } from './package/git-install.mjs';
import { checkTarball, pack } from './package/tarball.mjs';

await main(async () => {
  await setUp();
  const server = await findServer();
  // The folder is outside the checkout, so that nothing can be resolved from the project's own node_modules.
  return withScratch(tmpdir(), async (scratch) => {
    const tarball = await pack(scratch);
    const checks = {
      'The tarball': (passed) => checkTarball(tarball, passed),
      'Nest 11, CJS': (passed) => checkApp({ name: 'nest11', scratch, tarball, server }, passed),
      'Nest 12, ESM': (passed) => checkApp({ name: 'nest12', scratch, tarball, server }, passed),
      'A git URL': (passed) => checkGitInstall(scratch, passed),
    };
    const results = await Promise.all(Object.entries(checks).map(report));
    return results.every(Boolean) ? 0 : 1;
  });
});

/** Prints a check's result. It never rejects, so that the folder is not removed under the checks that are still running. */
async function report([title, check]) {
  try {
    await check((what) => console.log(`ok     ${title}: ${what}`));
    return true;
  } catch (error) {
    console.error(`FAILED ${title}: ${error.message}`);
    return false;
  }
}
