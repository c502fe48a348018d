// A hybrid application with `inheritAppConfig` runs its global guards and filters for messages too. One that was
// written for HTTP then fails with an error that does not say why.
import type { ArgumentsHost } from '@nestjs/common';
import { fieldOf } from '../util/thrown-value.js';

const guardsByHandler = new WeakMap<object, readonly object[]>();
const httpOnlyCache = new WeakMap<object, boolean>();

/** Records a handler's guards. It keeps their classes, because a request-scoped instance holds a message. */
export function noteGuards(handler: object, guards: readonly object[]): void {
  guardsByHandler.set(
    handler,
    guards.map((guard) => (guard.constructor === Object ? guard : guard.constructor)),
  );
}

/** Returns a hint for each guard of the handler that reads an HTTP request without checking that there is one. */
export function guardHints(handler: object): string[] {
  return (guardsByHandler.get(handler) ?? []).filter(isHttpOnly).map((guard) => {
    const name = typeof guard === 'function' ? guard.name : 'with no class';
    return (
      `The guard ${name} seems to be written for HTTP only, but it also runs for JetStream messages, which have no request. ` +
      "Start its canActivate() with `if (context.getType() !== 'http') return true;`, or put it on HTTP controllers only."
    );
  });
}

/** Returns a hint if a filter threw because it treated the message's context as an HTTP response. */
export function filterHint(thrown: unknown, host: ArgumentsHost): string | undefined {
  const stack = fieldOf(thrown, 'stack');
  if (fieldOf(thrown, 'name') !== 'TypeError' || typeof stack !== 'string') return undefined;
  // `switchToHttp()` adds `getResponse` to the host. Nest's BaseExceptionFilter goes through the HTTP adapter instead.
  if (!('getResponse' in host) && !/(Express|Fastify)Adapter\.|base-exception-filter/.test(stack)) return undefined;
  const name = [...stack.matchAll(/\bat (?:async )?([\w$]+)\.catch\b/g)].at(-1)?.[1];
  return (
    `The exception filter ${name ?? 'with no name'} seems to be written for HTTP only, but it also runs for JetStream messages, which have no response. ` +
    "Start its catch() with `if (host.getType() !== 'http') return;`. Messages are retried and dead-lettered as usual meanwhile."
  );
}

/** Inspects the guard's source code, because a guard that returns false does not say why. */
function isHttpOnly(guard: object): boolean {
  if (!httpOnlyCache.has(guard)) {
    const source = sourcesOf(guard).join('\n');
    httpOnlyCache.set(guard, /\bswitchToHttp\b/.test(source) && !/\b(getType|switchToRpc)\b/.test(source));
  }
  return httpOnlyCache.get(guard)!;
}

/** Returns the source code of a class and its base classes, or of an object's `canActivate`. */
function sourcesOf(guard: unknown): string[] {
  if (typeof guard !== 'function') return [String(fieldOf(guard, 'canActivate'))];
  return [Function.prototype.toString.call(guard), ...sourcesOf(Object.getPrototypeOf(guard))];
}
