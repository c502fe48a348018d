import { existsSync, statSync } from 'node:fs';
import { resolve } from 'node:path';
import { pathToFileURL } from 'node:url';
import type { Command } from 'commander';
import { JetStreamConfigurationError } from '../core/errors.js';
import type { DescribedConnection } from '../nest/offline.js';
import { messageOf } from '../util/error-text.js';
import { show } from '../util/text.js';
import { CliError, Exit, usage } from './exit.js';
import { note } from './output.js';

/** The flags of a command that reads the application's module. */
export interface ModuleFlags {
  module: string;
  export?: string;
  connection?: string;
}

export function addModuleFlags(command: Command): Command {
  return command
    .requiredOption('--module <file>', "the compiled file of the application's root module, such as dist/app.module.js")
    .option('--export <name>', "the module's name in that file (default: AppModule, or the only module)")
    .option('--connection <name>', 'a named connection, instead of the default one');
}

/** Loads the application's module, and returns the connection that the flags name. It starts nothing. */
export async function loadConnection(flags: ModuleFlags): Promise<DescribedConnection> {
  const connections = await withStdoutOnStderr(async () => {
    const root = await importModule(flags);
    // Nest is loaded only here, so that the other commands work where it is not installed.
    const { readApplication } = await import('../nest/offline.js');
    return readApplication(root).catch((error: unknown) => {
      if (error instanceof JetStreamConfigurationError) throw error;
      throw new CliError(Exit.failed, `The options of JetStreamModule could not be read: ${messageOf(error)}`);
    });
  });
  const others = connections.flatMap(({ name }) => name ?? []).join(', ');
  const chosen = connections.find(({ name }) => name === flags.connection);
  if (!chosen)
    usage(`The application has no connection ${show(flags.connection)}. Its names are: ${others || 'none'}.`);
  if (others && chosen.name === undefined) note(`This is the default connection. Use --connection for: ${others}.`);
  if (!chosen.settings.consume) note('The module has `consume: false`, so its handlers are left out.');
  return chosen;
}

async function importModule(flags: ModuleFlags): Promise<object> {
  // Node's own `require` adds the extension, so people leave it out.
  const file = [flags.module, `${flags.module}.js`].find((path) => existsSync(path) && statSync(path).isFile());
  if (!file) usage(`--module names ${show(flags.module)}, which is not a file. Build the application first.`);
  let loaded: Record<string, unknown>;
  try {
    loaded = (await import(pathToFileURL(resolve(file)).href)) as Record<string, unknown>;
  } catch (error) {
    const hint = /\.[cm]?ts$/.test(file) ? ' Name the compiled file, such as dist/app.module.js.' : '';
    throw new CliError(Exit.failed, `${file} could not be loaded: ${messageOf(error)}.${hint}`);
  }
  // The exports of a CommonJS file are the properties of its default export.
  const exported = Object.entries({ ...loaded, ...(loaded.default as object) }).filter(([, value]) => isModule(value));
  const named = exported.find(([name]) => name === (flags.export ?? 'AppModule'));
  const only = flags.export === undefined && new Set(exported.map(([, value]) => value)).size === 1 && exported[0];
  const [, root] = named || only || [];
  if (root) return root as object;
  const names = exported.map(([name]) => name).join(', ');
  return usage(
    names ? `${file} exports the modules ${names}. Choose one with --export.` : `${file} exports no Nest module.`,
  );
}

/** Returns true for a class with `@Module()`, or for a dynamic module. */
function isModule(value: unknown): boolean {
  const type = typeof value === 'function' ? value : (value as { module?: unknown } | undefined)?.module;
  if (typeof type !== 'function') return false;
  // A file that has not loaded Nest has not installed the metadata functions either.
  return type !== value || (Reflect.hasMetadata?.('imports', type) ?? false);
}

/** Keeps what the application logs while it loads out of the command's own output. */
async function withStdoutOnStderr<T>(work: () => Promise<T>): Promise<T> {
  process.stdout.write = process.stderr.write.bind(process.stderr);
  try {
    return await work();
  } finally {
    Reflect.deleteProperty(process.stdout, 'write');
  }
}
