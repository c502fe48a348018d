import type { Context } from '../core/context.js';
import { JetStreamAdminError } from '../core/errors.js';
import { isAtLeast } from '../core/topology/server-version.js';
import type { Assembly } from '../create-engine.js';

export function needServer({ broker }: Context, version: string, operation: string): void {
  if (isAtLeast(broker.serverVersion, version)) return;
  const message = `${operation} needs nats-server ${version} or later, but this one is ${broker.serverVersion}.`;
  throw new JetStreamAdminError('unsupported', message);
}

/** Pauses or resumes all of a handler's consumers, including the one on the redrive stream. */
export async function pauseConsumer(
  { context, deadLetters, directory }: Assembly,
  consumer: string,
  paused: boolean,
): Promise<void> {
  const { states } = await directory.findOperable(consumer);
  const redriving = await deadLetters.redrives.consumerOf(consumer);
  for (const { stream, name } of redriving ? [...states, redriving] : states) {
    await context.broker.pauseConsumer(stream, name, paused);
  }
}
