import { once } from 'node:events';
import { type Command, InvalidArgumentError } from 'commander';
import type { Assembly } from '../create-engine.js';
import type { DashboardSettings } from '../dashboard/dashboard.js';
import { messageOf } from '../util/error-text.js';
import { CliError, Exit, type ExitCode } from './exit.js';
import { note, print, printJson } from './output.js';
import { withAccount, withSession } from './session.js';
import { runChange } from './stop.js';

const DEFAULT_PORT = 4280;

type Flags = { port: number; allowChanges?: boolean; hidePayloads?: boolean; json?: boolean };

export function addUi(program: Command): void {
  program
    .command('ui')
    .description('serve the dashboard on this machine, for every service, or only for the one in --service')
    .option('--port <n>', 'the port on 127.0.0.1, or 0 for any free one', toPort, DEFAULT_PORT)
    .option('--allow-changes', 'allow redrive, discard, retry, pause, resume and reset')
    .option('--hide-payloads', "do not show dead letters' payloads")
    .action(async (_: unknown, command: Command) => {
      const flags = command.optsWithGlobals<Flags>();
      // The variable is ignored, because it is set for the other commands and would silently hide services here.
      await (program.getOptionValueSource('service') === 'cli'
        ? withSession(program, ({ assembly }) => serve(assembly, 'service', flags))
        : withAccount(program, (assembly) => serve(assembly, 'account', flags)));
    });
}

async function serve(assembly: Assembly, extent: DashboardSettings['extent'], flags: Flags): Promise<ExitCode> {
  // These modules hold the page, which the other commands do not need to load.
  const { Dashboard } = await import('../dashboard/dashboard.js');
  const { serveLocally } = await import('../dashboard/local/server.js');
  const readOnly = !flags.allowChanges;
  const log = (line: string): void => note(`${new Date().toISOString()} ${line}`);
  const dashboard = new Dashboard(assembly, {
    extent,
    readOnly,
    redact: flags.hidePayloads ? (data) => ({ ...data, payload: undefined }) : undefined,
    log: { log, warn: log, error: log },
  });
  const server = await serveLocally(dashboard, flags.port).catch((error: unknown) => cannotListen(flags.port, error));
  await runChange(async (interrupted) => {
    const stopped = Promise.race([once(interrupted, 'abort'), once(process, 'SIGTERM')]);
    const { url, port, token } = server;
    if (flags.json) printJson({ url, port, token, readOnly });
    else print([url]);
    const mode = readOnly ? 'It is read-only: --allow-changes allows changes.' : 'It allows changes.';
    note(`Open this address to see the dashboard. ${mode} Ctrl-C stops it.`);
    await stopped;
    await server.close();
  });
  return Exit.ok;
}

function cannotListen(port: number, error: unknown): never {
  const reason = (error as NodeJS.ErrnoException).code === 'EADDRINUSE' ? 'it is in use' : messageOf(error);
  throw new CliError(Exit.failed, `Cannot listen on port ${port}: ${reason}. Give another --port, or 0 for any.`);
}

function toPort(text: string): number {
  if (/^\s*\d{1,5}\s*$/.test(text) && Number(text) <= 65_535) return Number(text);
  throw new InvalidArgumentError('It must be a whole number from 0 to 65535.');
}
