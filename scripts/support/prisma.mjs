import { existsSync, readFileSync, writeFileSync } from 'node:fs';
import { ensureDependencies } from './dependencies.mjs';
import { fromRoot } from './paths.mjs';
import { capture } from './process.mjs';

export const PRISMA = 'test/prisma';
const STAMP = fromRoot(PRISMA, 'generated/inputs.txt');

/** Installs Prisma in its own folder and generates its client, unless they are up to date. */
export async function ensurePrisma() {
  await ensureDependencies(PRISMA);
  const inputs = ['schema.prisma', 'package.json'].map((file) => readFileSync(fromRoot(PRISMA, file), 'utf8')).join('');
  if (existsSync(STAMP) && readFileSync(STAMP, 'utf8') === inputs) return;
  // Prisma downloads its migration engine unless this names a file, although `generate` does not use the engine.
  const env = { ...process.env, PRISMA_SCHEMA_ENGINE_BINARY: process.execPath, CHECKPOINT_DISABLE: '1' };
  capture(process.execPath, ['node_modules/prisma/build/index.js', 'generate'], { cwd: fromRoot(PRISMA), env });
  writeFileSync(STAMP, inputs);
}

/** Writes the client and its driver adapter as JavaScript, for programs that do not compile TypeScript. */
export async function bundlePrisma() {
  await ensurePrisma();
  const { build } = await import('esbuild');
  const contents = "export { PrismaPg } from '@prisma/adapter-pg'; export { PrismaClient } from './prisma/client';";
  await build({
    stdin: { contents, resolveDir: fromRoot(PRISMA, 'generated') },
    outfile: fromRoot(PRISMA, 'generated/client.cjs'),
    bundle: true,
    packages: 'external',
    platform: 'node',
    tsconfigRaw: {},
  });
}
