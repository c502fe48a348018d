import { AsyncResource } from 'node:async_hooks';

/** What every `AsyncLocalStorage` held at one moment. */
export type AsyncContext = AsyncResource;

const TYPE = 'JetStream';
/** The context in which the package was loaded, before any request or message. */
const CLEAN = currentContext();

export function currentContext(): AsyncContext {
  return new AsyncResource(TYPE);
}

/** Runs the work in a copy of the context, so that an `enterWith` inside changes neither the context nor the caller. */
export function runInContext<T>(context: AsyncContext | undefined, work: () => T): T {
  return (context ?? CLEAN).runInAsyncScope(currentContext).runInAsyncScope(work);
}

/** Runs the work in a new context that has none of the caller's values. */
export function runInCleanContext<T>(work: () => T): T {
  return runInContext(CLEAN, work);
}
