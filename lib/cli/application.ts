import { existsSync, statSync } from 'node:fs';
import { resolve } from 'node:path';
import { pathToFileURL } from 'node:url';
import type { Command } from 'commander';
import { JetStreamConfigurationError } from '../core/errors.js';
import type { DescribedConnection } from '../nest/offline.js';
import { finishesWithin, systemClock } from '../util/clock.js';
import { formatDuration } from '../util/duration.js';
import { messageOf } from '../util/error-text.js';
import { show } from '../util/text.js';
import { addressOf } from './connection.js';
import { LoadError, usage } from './exit.js';
import { note } from './output.js';
import { toInterval } from './values.js';

const LOAD_TIMEOUT = 30_000;

/** The flags of a command that reads the application's module. */
export interface ModuleFlags {
  module: string;
  export?: string;
  connection?: string;
  loadTimeout?: number;
}

export function addModuleFlags(command: Command): Command {
  return command
    .requiredOption('--module <file>', "the compiled file of the application's root module, such as dist/app.module.js")
    .option('--export <name>', "the module's name in that file (default: AppModule, or the only module)")
    .option('--connection <name>', 'a named connection, instead of the default one')
    .option(
      '--load-timeout <duration>',
      'how long the module and its options may take to load (default: 30s)',
      toInterval,
    );
}

/**
 * Loads the application's module, and runs the work on the connection that the flags name. It starts nothing. What the
 * application logs until the work ends goes to stderr, so print the result afterwards.
 */
export async function withApplication<T>(
  program: Command,
  flags: ModuleFlags,
  work: (connection: DescribedConnection) => T | Promise<T>,
): Promise<T> {
  process.stdout.write = process.stderr.write.bind(process.stderr);
  try {
    const { module, loadTimeout = LOAD_TIMEOUT } = flags;
    const loading = loadConnections(flags);
    // Without the timer, a promise that never settles would end the process with code 0, which a script takes for success.
    if (!(await finishesWithin(systemClock, loadTimeout, loading))) {
      throw new LoadError(
        `${module} was not read within ${formatDuration(loadTimeout)}. The file, the options of JetStreamModule or a provider that they inject may wait for a server. If it is only slow, raise --load-timeout.`,
      );
    }
    return await work(withFlags(program, choose(await loading, flags)));
  } finally {
    Reflect.deleteProperty(process.stdout, 'write');
  }
}

async function loadConnections(flags: ModuleFlags): Promise<DescribedConnection[]> {
  // Node's own `require` adds the extension, so people leave it out.
  const file = [flags.module, `${flags.module}.js`].find((path) => existsSync(path) && statSync(path).isFile());
  if (!file) usage(`--module names ${show(flags.module)}, which is not a file. Build the application first.`);
  // Nest is loaded only here, so that the other commands work where it is not installed.
  const { interceptStart, readApplication } = await import('../nest/offline.js');
  const started = interceptStart().then((root) => ({ AppModule: root }));
  const root = rootOf(file, await Promise.race([started, importFile(file)]), flags);
  return readApplication(root).catch((error: unknown) => {
    if (error instanceof JetStreamConfigurationError) throw error;
    throw new LoadError(`The options of JetStreamModule could not be read: ${messageOf(error)}`);
  });
}

function choose(connections: readonly DescribedConnection[], flags: ModuleFlags): DescribedConnection {
  const others = connections.flatMap(({ name }) => name ?? []).join(', ');
  const chosen = connections.find(({ name }) => name === flags.connection);
  if (!chosen)
    usage(`The application has no connection ${show(flags.connection)}. Its names are: ${others || 'none'}.`);
  if (others && chosen.name === undefined) note(`This is the default connection. Use --connection for: ${others}.`);
  if (!chosen.settings.consume) note('The module has `consume: false`, so its handlers are left out.');
  return chosen;
}

function withFlags(program: Command, connection: DescribedConnection): DescribedConnection {
  const { settings } = connection;
  const { service = '' } = program.opts<{ service?: string }>();
  // NEST_JETSTREAM_SERVICE is left alone, because a shell may have it set for the other commands.
  if (program.getOptionValueSource('service') === 'cli' && service.trim() !== settings.service) {
    usage(`--service is ${show(service)}, but the module's service is ${show(settings.service)}.`);
  }
  return { ...connection, settings: { ...settings, jetstream: addressOf(program) ?? settings.jetstream } };
}

async function importFile(file: string): Promise<Record<string, unknown>> {
  try {
    return (await import(pathToFileURL(resolve(file)).href)) as Record<string, unknown>;
  } catch (error) {
    const hint = /\.[cm]?ts$/.test(file) ? '\nName the compiled file, such as dist/app.module.js.' : '';
    throw new LoadError(`${file} could not be loaded: ${messageOf(error)}${hint}`);
  }
}

function rootOf(file: string, loaded: Record<string, unknown>, flags: ModuleFlags): object {
  // The exports of a CommonJS file are the properties of its default export.
  const exported = Object.entries({ ...loaded, ...(loaded.default as object) }).filter(([, value]) => isModule(value));
  const named = exported.find(([name]) => name === (flags.export ?? 'AppModule'));
  const only = flags.export === undefined && new Set(exported.map(([, value]) => value)).size === 1 && exported[0];
  const [, root] = named || only || [];
  if (root) return root;
  const names = exported.map(([name]) => name).join(', ');
  return usage(
    names
      ? `${file} exports the modules ${names}. Choose one with --export.`
      : `${file} exports no Nest module that has \`imports\`.`,
  );
}

/** Returns true for a class whose `@Module()` has `imports`, or for a dynamic module. */
function isModule(value: unknown): boolean {
  const type = typeof value === 'function' ? value : (value as { module?: unknown } | undefined)?.module;
  if (typeof type !== 'function') return false;
  return type !== value || Reflect.hasMetadata('imports', type);
}
