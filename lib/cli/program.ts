import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { Command, CommanderError, Option } from 'commander';
import { JetStreamConfigurationError } from '../core/errors.js';
import { addAsyncApi } from './asyncapi.js';
import { addConnectionFlags } from './connection.js';
import { Exit, type ExitCode, LoadError, toCliError } from './exit.js';
import { addLetterChanges } from './letter-changes.js';
import { addLetterReading } from './letter-reading.js';
import { addManifest } from './manifest/command.js';
import { note, withoutUserInfo } from './output.js';
import { addPauseAndResume } from './pause.js';
import { addPlanAndApply } from './provisioning.js';
import { addReset } from './reset.js';
import { addRetries } from './retries.js';
import { addServices } from './services.js';
import { type Perform, withSession } from './session.js';
import { addStatus } from './status.js';
import { addTimers } from './timers.js';
import { addTrace } from './trace.js';
import { addUi } from './ui.js';

const EXIT_CODES = `
Exit codes:
  0 done, 1 failed, 2 wrong usage, 3 cannot connect, 4 not found, 5 refused,
  6 not confirmed, 7 status or plan found problems, 130 interrupted, 141 closed pipe`;

/** Runs one command line. Never rejects. */
export async function run(args: readonly string[]): Promise<ExitCode> {
  let code: ExitCode = Exit.ok;
  try {
    const program = createProgram();
    const perform: Perform = async (work) => {
      code = await withSession(program, work);
    };
    addServices(program);
    addStatus(program, perform);
    addTrace(program);
    addRetries(program, perform);
    const dlq = program.command('dlq').description('list, show, redrive and discard dead letters');
    addLetterReading(dlq, perform);
    addLetterChanges(dlq, perform);
    addTimers(program, perform);
    addReset(program, perform);
    addPauseAndResume(program, perform);
    addUi(program);
    addManifest(program);
    addPlanAndApply(program, (result) => (code = result));
    addAsyncApi(program);
    await program.parseAsync(args, { from: 'user' });
    return code;
  } catch (error) {
    // Commander has already printed its own error.
    if (error instanceof CommanderError) return error.exitCode === 0 ? Exit.ok : Exit.usage;
    const { exitCode, message } = toCliError(error);
    const text = exitCode === Exit.interrupted ? message : `error: ${withoutUserInfo(message)}`;
    // Only the application's mistakes are split into lines. Other messages can hold text that a publisher chose.
    const hasLines = error instanceof JetStreamConfigurationError || error instanceof LoadError;
    for (const line of hasLines ? text.split('\n') : [text]) note(line);
    return exitCode;
  }
}

function createProgram(): Command {
  const { version } = JSON.parse(readFileSync(join(__dirname, '../../../package.json'), 'utf8')) as { version: string };
  const program = new Command('nest-jetstream')
    .description(
      'Provision and inspect a nest-jetstream service, manage its dead-letter queue, and pause or replay its consumers.',
    )
    .exitOverride()
    .configureHelp({ showGlobalOptions: true })
    .configureOutput({ outputError: reportUsage })
    .addHelpText('afterAll', EXIT_CODES)
    .version(version)
    .addOption(
      new Option('--service <name>', "the service name, as in the module's `service` option").env(
        'NEST_JETSTREAM_SERVICE',
      ),
    )
    .option('--json', 'print JSON for scripts');
  addConnectionFlags(program);
  return program;
}

function reportUsage(message: string): void {
  // The value of an unknown option is removed, because a mistyped `--pasword=...` or `-p...` still contains a secret.
  const safe = withoutUserInfo(message).replace(/(unknown option '(?:--[^=']*(?==)|-[^-])).*'/s, "$1'");
  for (const line of safe.trimEnd().split('\n')) note(line);
}
