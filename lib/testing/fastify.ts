import type { HttpServer } from '@nestjs/common';
import { JetStreamConfigurationError } from '../core/errors.js';

/** Makes Fastify load its plugins and routes, which it otherwise does only when it listens. */
export async function readyIfFastify(adapter: HttpServer): Promise<void> {
  if (adapter.getType() === 'fastify') await (adapter.getInstance() as { ready(): PromiseLike<unknown> }).ready();
}

/** Throws if Fastify would wait forever to start or to close, as it does under Jest's default fake timers. */
export function refuseFakeTicksIfFastify(adapter: HttpServer): void {
  // The fake timers of Jest and Vitest put their `clock` on each function that they replace.
  const isFaked = 'clock' in Reflect.get(process, 'nextTick') || 'clock' in queueMicrotask;
  if (adapter.getType() !== 'fastify' || !isFaked) return;
  throw new JetStreamConfigurationError(
    'Fastify cannot start or close while process.nextTick or queueMicrotask is faked. ' +
      "Use jest.useFakeTimers({ doNotFake: ['nextTick', 'queueMicrotask'] }), or leave them out of Vitest's `toFake`.",
  );
}
