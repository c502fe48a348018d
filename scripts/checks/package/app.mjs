import { cpSync, existsSync } from 'node:fs';
import { join } from 'node:path';
import { withTemporaryServer } from '../../server/temporary.mjs';
import { fromRoot } from '../../support/paths.mjs';
import { NPM_QUIET, shell } from '../shell.mjs';

const TSC = 'node node_modules/typescript/bin/tsc';
const SQL_CLIENTS = ['pg', '@types/pg', 'typeorm', 'drizzle-orm', '@electric-sql/pglite'];

/** Installs the tarball into a copy of an application of test/package, and uses it as a user would. */
export async function checkApp({ name, scratch, tarball, server }, passed) {
  const app = join(scratch, name);
  cpSync(fromRoot('test/package', name), app, { recursive: true });
  cpSync(fromRoot('test/package/src'), join(app, 'src'), { recursive: true });

  await shell(`npm install ${NPM_QUIET} "${tarball}"`, app);
  const clients = SQL_CLIENTS.filter((client) => existsSync(join(app, 'node_modules', client)));
  if (clients.length > 0) throw new Error(`nest-jetstream/sql must be tried without ${clients.join(', ')}.`);
  passed('the tarball installs, and brings no SQL client');

  await shell(`${TSC} --rootDir src --incremental false`, app);
  passed('it compiles with the tsconfig of `nest new`');

  await withTemporaryServer(server, async (NATS_URL) => {
    const output = await shell('node dist/main.js', app, { NATS_URL });
    // A process with nothing left to wait for exits with 0 too.
    if (!output.includes('The message was handled.')) throw new Error(`No message was handled:\n${output}`);
    passed('it loads nest-jetstream/sql, and handles a message from a real server');
    if (!output.includes('The dashboard was served.')) throw new Error(`The dashboard was not served:\n${output}`);
    passed('it serves the dashboard behind a guard');

    const status = await shell('npx --no -- nest-jetstream status --service greeter --json', app, { NATS_URL });
    if (JSON.parse(status).consumers.length === 0) throw new Error(`The CLI found no consumer:\n${status}`);
    passed('the installed CLI reads its status');

    await shell('npx --no -- nest-jetstream apply --module dist/app.module.js', app, { NATS_URL });
    const plan = await shell('npx --no -- nest-jetstream plan --module dist/app.module.js', app, { NATS_URL });
    if (!plan.includes('greeter needs')) throw new Error(`The CLI did not read the module:\n${plan}`);
    passed('the installed CLI provisions from its module');
  });

  await shell('npm test', app);
  passed('its tests pass with the harness');

  // stripInternal can leave a declaration that names what it removed, which skipLibCheck turns into `any`.
  cpSync(fromRoot('test/package/tsconfig.declarations.json'), join(app, 'tsconfig.declarations.json'));
  await shell(`${TSC} -p tsconfig.declarations.json`, app);
  passed('the declarations compile with skipLibCheck off');
}
