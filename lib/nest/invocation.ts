import { AsyncLocalStorage } from 'node:async_hooks';
import { catchError, isObservable, tap } from 'rxjs';
import { type AsyncContext, currentContext } from '../util/async-context.js';

/** How something ended: with nothing, or with what it threw. */
export type Ending = { readonly failed: false } | { readonly failed: true; readonly error: unknown };

const SUCCESS: Ending = { failed: false };

/** What really happened during one call of Nest's pipeline, whatever its filters and interceptors make of it. */
export class Invocation {
  /** The error that reached the exception filters. */
  caught: Ending | undefined = undefined;
  /** How the method's latest call ended, if it was watched and has. */
  method: Ending | undefined = undefined;
  /** The async context in which the method or its pipes started, or else that in which an error reached the filters. */
  context: AsyncContext | undefined = undefined;
  /** Advice on a filter that failed. */
  hint: string | undefined = undefined;
  /** The first watcher that was entered. Any other is inside it, and does not see how the work ends. */
  outermost: Method | undefined = undefined;
  private started = false;
  private abandoned = false;
  private calls: Promise<unknown>[] | undefined = undefined;

  constructor(
    readonly target: unknown,
    /** Whether filters of the user's may get its errors. */
    readonly hasFilters: boolean,
    private readonly inTransaction: boolean,
    /** Told of the method's async context while it still runs. */
    private readonly onStarted: (context: AsyncContext) => void,
  ) {}

  /** Its Observable was left before its end, with some of its writes made and some not. */
  get isCutShort(): boolean {
    return this.inTransaction && this.started && !this.method;
  }

  /** Makes one call of the method, and notes how it ends. */
  watch(call: () => unknown): unknown {
    if (this.inTransaction && this.started) {
      // The first call's writes would be committed with the second's, so the first decides.
      throw new Error('An interceptor called the handler twice in one transaction. Use the `retry` option instead');
    }
    if (this.abandoned) {
      // An interceptor gave up while a pipe was at work, and the message has been settled since.
      if (!this.started) throw new Error('The message was settled before its handler could start');
      return call();
    }
    this.started = true;
    this.method = undefined;
    try {
      const result = call();
      if (!isPromiseLike(result)) return this.returned(result);
      const watched = Promise.resolve(result).then(
        (value) => this.returned(value),
        (error: unknown) => this.threw(error),
      );
      (this.calls ??= []).push(Promise.allSettled([watched]));
      return watched;
    } catch (error) {
      return this.threw(error);
    } finally {
      this.context = currentContext();
      this.onStarted(this.context);
    }
  }

  /** Nest's pipeline has ended. Gives something to await if the method may still be running. */
  finish(): Promise<unknown> | undefined {
    this.abandoned = true;
    return this.calls && Promise.all(this.calls);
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

/** Shared between copies of this package, as the decorator may come from one and the module from the other. */
function shared<T>(name: string, make: () => T): T {
  return ((globalThis as Record<symbol, T>)[Symbol.for(`nest-jetstream.${name}.v1`)] ??= make());
}

const origins = shared('error-origins', () => new WeakMap<object, Origin>());
const identities = shared('watchers', () => new WeakMap<object, object>());

/** Set only where filters or interceptors could hide something, as following async context slows down all promises. */
export const currentInvocation = shared('invocations', () => ({
  current: new AsyncLocalStorage<Invocation>(),
  // The first release reads this.
  thrownByMethods: new WeakSet<object>(),
})).current;

/** Tells a `BadRequestException` of the handler's own from that of a pipe. */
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

/** The handler's method, wrapped so that the transport sees its own result. Called directly, it behaves as before. */
export function watchedMethod(method: Method, identity: object): Method {
  const markAndThrow = (error: unknown): never => {
    if (typeof error === 'object' && error !== null) mark(error, watcher);
    throw error;
  };
  const markErrorsOf = (result: unknown): unknown =>
    isObservable(result) ? result.pipe(catchError(markAndThrow)) : result;
  const watcher: Method = function (...args) {
    const invocation = currentInvocation.getStore();
    if (invocation?.target === identity && (invocation.outermost ??= watcher) === watcher) {
      return invocation.watch(() => method.apply(this, args));
    }
    try {
      const result = method.apply(this, args);
      return result instanceof Promise ? result.then(markErrorsOf, markAndThrow) : markErrorsOf(result);
    } catch (error) {
      return markAndThrow(error);
    }
  };
  identities.set(watcher, identity);
  return watcher;
}

function mark(error: object, watcher: Method): void {
  const origin = origins.get(error);
  if (!origin) return void origins.set(error, { watcher, context: currentContext() });
  // Unless it only passes an outer watcher, several messages share the error, and its context could be another's.
  if (origin.watcher === watcher || identityOf(origin.watcher) !== identityOf(watcher)) origin.context = undefined;
}

export function isPromiseLike(value: unknown): value is PromiseLike<unknown> {
  return typeof (value as PromiseLike<unknown> | undefined)?.then === 'function';
}
