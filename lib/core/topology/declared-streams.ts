import type { NewStream } from '../../broker/broker.js';
import type { Context } from '../context.js';
import { setUp } from './step.js';
import { applyStream } from './streams.js';

/** Creates or updates one stream of the module's `streams`, and warns about subjects that only the server has. */
export async function applyDeclaredStream({ broker, clock, notifier }: Context, stream: NewStream): Promise<void> {
  const kept = await setUp(clock, `Stream ${stream.name}`, () => applyStream(broker, stream));
  if (kept.length === 0) return;
  const fix = `Subjects are never removed at start; use \`nats stream edit ${stream.name}\`.`;
  notifier.log('warn', `Stream ${stream.name} also holds ${kept.join(', ')}, which is not declared. ${fix}`);
}
