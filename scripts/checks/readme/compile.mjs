import { mkdirSync, writeFileSync } from 'node:fs';
import { basename, dirname, join, resolve } from 'node:path';
import ts from 'typescript';
import { fromRoot } from '../../support/paths.mjs';
import { PRISMA } from '../../support/prisma.mjs';
import { withScratch } from '../../support/scratch.mjs';
import { codeBlocks } from './code-blocks.mjs';

// These are the options of `nest new` in strict mode that affect types.
const OPTIONS = {
  target: 'es2023',
  module: 'nodenext',
  types: ['node', 'jest'],
  strict: true,
  strictPropertyInitialization: false,
  isolatedModules: true,
  experimentalDecorators: true,
  emitDecoratorMetadata: true,
  skipLibCheck: true,
  noEmit: true,
  // Without this, blocks with no imports would share one scope.
  moduleDetection: 'force',
};

/** Type-checks each block of a Markdown file as a file of its own, and resolves to the problems. */
export function compileBlocks(markdown) {
  const at = (line) => `${basename(markdown)}:${line}`;
  const blocks = codeBlocks(markdown);
  if (blocks.length === 0) return [`${basename(markdown)} has no TypeScript block.`];

  // Inside the project, 'nest-jetstream' resolves through its own `exports` to the built package.
  return withScratch(fromRoot('.cache'), (scratch) => {
    const files = new Map();
    for (const { name, code, line } of blocks) {
      if (name?.includes('..')) return [`${at(line)}: the name ${name} leaves the project.`];
      const file = join(scratch, name ?? `line-${line}.ts`);
      if (files.has(file)) return [`${at(line)}: ${name} also names the block at line ${files.get(file)}.`];
      files.set(file, line);
      mkdirSync(dirname(file), { recursive: true });
      writeFileSync(file, code);
    }

    const { options } = ts.convertCompilerOptionsFromJson({ ...OPTIONS, ...findingPrisma(scratch) }, fromRoot());
    const program = ts.createProgram([...files.keys()], options);
    return ts.getPreEmitDiagnostics(program).map(({ file, start, messageText }) => {
      const message = ts.flattenDiagnosticMessageText(messageText, '\n');
      const first = file && files.get(resolve(file.fileName));
      return first ? `${at(first + file.getLineAndCharacterOfPosition(start).line)}: ${message}` : message;
    });
  });
}

/** Returns the options with which blocks find Prisma's packages and `./generated/prisma`, which have their own folder. */
function findingPrisma(scratch) {
  const packages = ['@prisma/adapter-pg', '@nestjs-cls/transactional-adapter-prisma'];
  return {
    rootDirs: [scratch, fromRoot(PRISMA)],
    paths: Object.fromEntries(packages.map((name) => [name, [fromRoot(PRISMA, 'node_modules', name)]])),
  };
}
