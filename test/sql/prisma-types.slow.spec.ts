import { spawnSync } from 'node:child_process';
import { join } from 'node:path';

// `npm run typecheck` checks the other libraries' types, but it does not install Prisma.
it("accepts Prisma's generated types in the adapters", () => {
  const args = [require.resolve('typescript/bin/tsc'), '-p', join(__dirname, '../prisma')];

  const { stdout, status } = spawnSync(process.execPath, args, { encoding: 'utf8', timeout: 170_000 });

  expect({ stdout, status }).toEqual({ stdout: '', status: 0 });
}, 180_000);
