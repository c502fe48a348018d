import { AsyncLocalStorage } from 'node:async_hooks';
import { catchError, isObservable, tap } from 'rxjs';
import { type AsyncContext, currentContext } from '../util/async-context.js';

/** How a call ended: with success, or with the value that it threw. */
export type Ending = { readonly failed: false } | { readonly failed: true; readonly error: unknown };

const SUCCESS: Ending = { failed: false };

/** Records what happened during one call of Nest's pipeline, even if filters and interceptors hide or change it. */
export class Invocation {
  /** The error that reached the exception filters. */
  caught: Ending | undefined = undefined;
  /** How the method's latest call ended. It is `undefined` while the call runs, or if it was not watched. */
  method: Ending | undefined = undefined;
  /** The async context in which the method or its pipes started, or else that in which an error reached the filters. */
  context: AsyncContext | undefined = undefined;
  /** Advice about a filter that failed. */
  hint: string | undefined = undefined;
  /** The first watcher that was entered. Any other watcher runs inside it, and does not see how the work ends. */
  outermost: Method | undefined = undefined;
  private started = false;
  private abandoned = false;
  private calls: Promise<unknown>[] | undefined = undefined;
  private endedCalls = 0;

  constructor(
    readonly target: unknown,
    /** True if the application's own filters may receive its errors. */
    readonly hasFilters: boolean,
    private readonly inTransaction: boolean,
    /** Called with the method's async context, while the method is still running. */
    private readonly onStarted: (context: AsyncContext) => void,
  ) {}

  /**
   * True if the method's Observable was unsubscribed before it ended, so that a transaction has only some of its
   * writes.
   */
  get isCutShort(): boolean {
    return this.inTransaction && this.started && !this.method;
  }

  /** Calls the method once, and records how the call ends. */
  watch(call: () => unknown): unknown {
    if (this.inTransaction && this.started) {
      // A second call is refused, because the first call's writes would be committed together with its own.
      throw new Error('An interceptor called the handler twice in one transaction. Use the `retry` option instead');
    }
    if (this.abandoned) {
      // An interceptor gave up while a pipe was still running, and the message has been settled since then.
      if (!this.started) throw new Error('The message was settled before its handler could start');
      return call();
    }
    this.started = true;
    this.method = undefined;
    try {
      const result = call();
      if (!isPromiseLike(result)) return this.returned(result);
      const watched: Promise<unknown> = Promise.resolve(result).then(
        (value) => {
          this.endedCalls++;
          return this.returned(value);
        },
        (error: unknown) => {
          this.endedCalls++;
          // An interceptor that gave up no longer listens, and the rejection must not count as unhandled.
          void Promise.allSettled([watched]);
          return this.threw(error);
        },
      );
      (this.calls ??= []).push(watched);
      return watched;
    } catch (error) {
      return this.threw(error);
    } finally {
      this.context = currentContext();
      this.onStarted(this.context);
    }
  }

  /** Records that Nest's pipeline has ended. Returns a promise if the method may still be running. */
  finish(): Promise<unknown> | undefined {
    this.abandoned = true;
    return this.calls && this.endedCalls < this.calls.length ? Promise.allSettled(this.calls) : undefined;
  }

  private returned(value: unknown): unknown {
    if (!isObservable(value)) {
      this.method = SUCCESS;
      return value;
    }
    return value.pipe(
      tap({
        complete: () => (this.method = SUCCESS),
        error: (error: unknown) => (this.method = { failed: true, error }),
      }),
    );
  }

  private threw(error: unknown): never {
    this.method = { failed: true, error };
    throw error;
  }
}

/** Where an error left a handler's method. */
interface Origin {
  readonly watcher: Method;
  context: AsyncContext | undefined;
}

/**
 * Returns a value that all copies of this package share, because the decorator and the module may come from different
 * copies.
 */
function shared<T>(name: string, make: () => T): T {
  return ((globalThis as Record<symbol, T>)[Symbol.for(`nest-jetstream.${name}.v1`)] ??= make());
}

const origins = shared('error-origins', () => new WeakMap<object, Origin>());
const identities = shared('watchers', () => new WeakMap<object, object>());

/**
 * The running invocation. It is set only if filters or interceptors could hide an error, because async context tracking
 * slows down all promises.
 */
export const currentInvocation = shared('invocations', () => ({
  current: new AsyncLocalStorage<Invocation>(),
  // The first release reads this.
  thrownByMethods: new WeakSet<object>(),
})).current;

/** Returns true if a handler's method threw the error. This tells its own `BadRequestException` from a pipe's. */
export function wasThrownByMethod(error: object): boolean {
  return origins.has(error);
}

/** Returns the async context in which a method threw the error, unless that object was thrown more than once. */
export function takeContextOf(error: unknown): AsyncContext | undefined {
  const origin = origins.get(error as object);
  const context = origin?.context;
  if (origin) origin.context = undefined;
  return context;
}

export type Method = (this: unknown, ...args: unknown[]) => unknown;

/** Returns the handler that the function watches, if it is a watcher. */
export function identityOf(method: object): object | undefined {
  return identities.get(method);
}

/**
 * Returns a watcher: a wrapper that shows the transport the method's own result. A direct call behaves like the method.
 */
export function watchedMethod(method: Method, identity: object): Method {
  const recordAndThrow = (error: unknown): never => {
    if (typeof error === 'object' && error !== null) recordOrigin(error, watcher);
    throw error;
  };
  const recordErrorsOf = (result: unknown): unknown =>
    isObservable(result) ? result.pipe(catchError(recordAndThrow)) : result;
  const watcher: Method = function (...args) {
    const invocation = currentInvocation.getStore();
    if (invocation?.target === identity && (invocation.outermost ??= watcher) === watcher) {
      return invocation.watch(() => method.apply(this, args));
    }
    try {
      const result = method.apply(this, args);
      return result instanceof Promise ? result.then(recordErrorsOf, recordAndThrow) : recordErrorsOf(result);
    } catch (error) {
      return recordAndThrow(error);
    }
  };
  identities.set(watcher, identity);
  return watcher;
}

function recordOrigin(error: object, watcher: Method): void {
  const origin = origins.get(error);
  if (!origin) {
    origins.set(error, { watcher, context: currentContext() });
    return;
  }
  // The error was seen before. Unless it is only passing through an outer watcher, several messages share it, and the
  // saved context could belong to another message.
  if (origin.watcher === watcher || identityOf(origin.watcher) !== identityOf(watcher)) origin.context = undefined;
}

export function isPromiseLike(value: unknown): value is PromiseLike<unknown> {
  return typeof (value as PromiseLike<unknown> | undefined)?.then === 'function';
}
