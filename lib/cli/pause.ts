import type { Command } from 'commander';
import { findPausable } from '../admin/consumers.js';
import { pauseSource, type SourceSelector } from '../features/sourcing/pause.js';
import { show } from '../util/text.js';
import { CliError, Exit, type ExitCode, usage } from './exit.js';
import type { Perform, Session } from './session.js';
import { runChange } from './stop.js';
import { withProgress } from './terminal.js';
import { toName } from './values.js';

const VERBS = {
  pause: {
    doing: 'Pausing',
    did: 'Paused',
    help: "stop a consumer's deliveries, or a stream's sourcing, until `resume`",
  },
  resume: { doing: 'Resuming', did: 'Resumed', help: "resume a paused consumer, or a stream's paused sourcing" },
} as const;

type Verb = keyof typeof VERBS;
type Flags = Partial<SourceSelector> & { dryRun?: boolean };

export function addPauseAndResume(program: Command, perform: Perform): void {
  for (const verb of ['pause', 'resume'] as const) {
    program
      .command(verb)
      .description(VERBS[verb].help)
      .argument('[consumer]', 'the consumer name, as shown by `status`', toName)
      .option('--stream <name>', `${verb} the sourcing into this stream, instead of a consumer`, toName)
      .option('--origin <name>', 'with --stream, only the sourcing from this stream', toName)
      .option('--dry-run', 'check the command and show what it would do, but change nothing')
      .action((consumer: string | undefined, { stream, origin, dryRun = false }: Flags) => {
        if (origin && !stream) usage('--origin needs --stream.');
        if (!consumer === !stream) usage('Give either a consumer or --stream.');
        const target = consumer ?? { stream: stream!, origin };
        return perform((session) => setPaused(session, verb, target, dryRun));
      });
  }
}

async function setPaused(
  session: Session,
  verb: Verb,
  target: string | SourceSelector,
  dryRun: boolean,
): Promise<ExitCode> {
  const isConsumer = typeof target === 'string';
  const what = await (isConsumer ? describeConsumer(session, verb, target) : describeSources(session, target));
  if (!dryRun)
    await withProgress(
      () => `${VERBS[verb].doing} ${what}`,
      runChange(() => session.admin[verb](target)),
    );
  else if (!isConsumer) await pauseSource(session.assembly.sourcing.context, target, verb === 'pause', true);
  session.answer({ ...(isConsumer ? { consumer: target } : target), paused: verb === 'pause', dryRun }, [
    `${dryRun ? `Would ${verb}` : VERBS[verb].did} ${what}.`,
  ]);
  return Exit.ok;
}

/** Repeats the checks of `JetStreamAdmin.pause`, because that method has no dry run. */
async function describeConsumer({ assembly }: Session, verb: Verb, consumer: string): Promise<string> {
  await findPausable(assembly, consumer, verb);
  return consumer;
}

async function describeSources({ admin, assembly }: Session, { stream, origin }: SourceSelector): Promise<string> {
  const { sources } = await admin.status();
  const chosen = sources.filter((each) => each.stream === stream && each.origin === (origin ?? each.origin));
  if (chosen.length > 0) return `the sourcing of ${stream} from ${chosen.map((each) => each.origin).join(', ')}`;
  const wanted = show(stream) + (origin ? ` from ${show(origin)}` : '');
  const known = sources.map((each) => `${each.stream} from ${each.origin}`).join(', ') || 'none';
  throw new CliError(
    Exit.notFound,
    `The service ${assembly.settings.service} does not source ${wanted}. It has ${known}.`,
  );
}
