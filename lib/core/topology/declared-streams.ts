import type { NewStream } from '../../broker/broker.js';
import type { Context } from '../context.js';
import { refuseIfAny } from '../errors.js';
import type { Needs } from '../needs/needs.js';
import { droppedFeatures, versionProblems } from './server-version.js';
import { notThereYet, setUp } from './step.js';
import { applyStream, createStreamIfMissing } from './streams.js';

/**
 * Refuses, before anything is created, the declared streams that need a newer server than both the connected one and
 * the one that holds them. If only the latter is too old, an earlier release started, so `warnOfDropped` warns instead.
 */
export async function refuseOldServer({ broker, clock, settings }: Context): Promise<void> {
  refuseIfAny(versionProblems(broker.serverVersion, []));
  const problems: string[] = [];
  for (const stream of settings.streams.filter((each) => versionProblems(broker.serverVersion, [each]).length > 0)) {
    const version = await setUp(clock, `Stream ${stream.name}`, () => broker.versionOf(stream.name));
    if (version) problems.push(...versionProblems(version, [stream]));
  }
  refuseIfAny(problems);
}

/**
 * Creates or updates one stream of the module's `streams`, and warns where the server's stream differs from it. A new one
 * gets the size and the storage that `needs` has for it.
 */
export async function applyDeclaredStream(context: Context, stream: NewStream, needs: Needs): Promise<void> {
  const { broker, clock, notifier } = context;
  const { config: fitted, leeway } = needs.streams.find(({ config }) => config.name === stream.name)!;
  if (fitted !== stream)
    await setUp(clock, `Stream ${stream.name}`, () => createStreamIfMissing(broker, fitted, leeway));
  const kept = await setUp(clock, `Stream ${stream.name}`, () => applyStream(broker, stream));
  await warnOfDropped(context, stream);
  if (kept.length === 0) return;
  const fix = `Subjects are never removed at start; use \`nats stream edit ${stream.name}\`.`;
  notifier.log('warn', `Stream ${stream.name} also holds ${kept.join(', ')}, which is not declared. ${fix}`);
}

/** Reads a declared stream back, and warns of each option that the server has silently dropped. */
async function warnOfDropped({ broker, clock, notifier }: Context, declared: NewStream): Promise<void> {
  const label = `Stream ${declared.name}`;
  const { config, serverVersion } = await setUp(clock, label, async () => {
    const stream = await broker.stream(declared.name);
    if (!stream) throw notThereYet(declared.name);
    return stream;
  });
  for (const { name, since } of droppedFeatures(declared, config)) {
    notifier.log(
      'warn',
      `${label}: the server dropped \`${name}\`, which needs nats-server ${since} or later. The stream is on ` +
        `${serverVersion}. Upgrade every server of its cluster, or remove the option.`,
    );
  }
}
