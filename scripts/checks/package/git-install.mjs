import { existsSync, mkdirSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { pathToFileURL } from 'node:url';
import { fromRoot } from '../../support/paths.mjs';
import { NPM_QUIET, shell } from '../shell.mjs';

const AUTHOR = '-c user.name=check -c user.email=check@example.com -c commit.gpgsign=false';
// By default npm would install Nest 12, which older releases of Node 20 cannot `require`.
const NEST = '@nestjs/common@11 @nestjs/core@11 @nestjs/microservices@11';

export async function checkGitInstall(scratch, passed) {
  const url = await commitWorkingTree(join(scratch, 'repository.git'));
  const app = join(scratch, 'from-git');
  mkdirSync(app);
  writeFileSync(join(app, 'package.json'), '{ "private": true }\n');

  await shell(`npm install ${NPM_QUIET} "git+${url}" ${NEST}`, app);
  passed('it installs');

  if (existsSync(join(app, 'node_modules/@nestjs/testing'))) {
    throw new Error('@nestjs/testing was installed, but should be an optional peer.');
  }
  await shell(`node --input-type=commonjs -e "require('nest-jetstream').JetStreamModule.forRoot"`, app);
  await shell(`node --input-type=module -e "import { JetStreamModule } from 'nest-jetstream'"`, app);
  passed('the main entry loads as CJS and as ESM, without @nestjs/testing');
}

/** Commits to a separate repository, so that the check sees uncommitted changes and leaves the project's untouched. */
async function commitWorkingTree(repository) {
  const git = (line) => shell(`git --git-dir "${repository}" --work-tree . ${line}`, fromRoot());
  await shell(`git init --bare "${repository}"`, fromRoot());
  await git('add .');
  await git(`${AUTHOR} commit --no-verify --message snapshot`);
  return pathToFileURL(repository);
}
