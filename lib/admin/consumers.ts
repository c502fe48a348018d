import type { Context } from '../core/context.js';
import { JetStreamAdminError } from '../core/errors.js';
import type { Located } from '../core/runtime/consumer-kind.js';
import { isAtLeast } from '../core/topology/server-version.js';
import type { Assembly } from '../create-engine.js';

/** The first version of nats-server that can pause a consumer. */
export const PAUSE_SINCE = '2.11';

/** Refuses the operation if the server that holds the stream is older than `since`. */
export async function needServer({ broker }: Context, stream: string, since: string, operation: string): Promise<void> {
  const version = await broker.versionOf(stream);
  if (version === undefined || isAtLeast(version, since)) return;
  const message = `${operation} needs nats-server ${since} or later, but the stream ${stream} is on ${version}.`;
  throw new JetStreamAdminError('unsupported', message);
}

/** Returns all of a handler's consumers, including the one on the redrive stream. It refuses if one cannot be paused. */
export async function findPausable(
  { context, deadLetters, directory }: Assembly,
  consumer: string,
  operation: 'pause' | 'resume',
): Promise<Pick<Located, 'kind' | 'states'>> {
  const { kind, states } = await directory.findOperable(consumer);
  const redriving = await deadLetters.redrives.consumerOf(consumer);
  const all = redriving ? [...states, redriving] : states;
  for (const name of new Set(all.map(({ stream }) => stream))) await needServer(context, name, PAUSE_SINCE, operation);
  return { kind, states: all };
}

/** Pauses or resumes all of a handler's consumers. */
export async function pauseConsumer(assembly: Assembly, consumer: string, paused: boolean): Promise<void> {
  const { kind, states } = await findPausable(assembly, consumer, paused ? 'pause' : 'resume');
  for (const state of states) await assembly.context.broker.pauseConsumer(state.stream, state.name, paused, state);
  kind.pauseChanged?.(consumer);
}
