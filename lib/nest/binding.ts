// A decorator, a constructor or another module's hook can wrap a handler's method at any time, and only the outermost
// function knows whether the work is committed. `RpcContextCreator.create` is the one place where Nest takes that
// function, for singletons and for each message in request scope. It has no hook, so it is wrapped here. It is not
// documented: tests guard it on both majors of Nest. Methods of other transports pass through unchanged.
import type { ArgumentsHost } from '@nestjs/common';
import type { InterceptorsConsumer } from '@nestjs/core/interceptors/interceptors-consumer.js';
import { PATTERN_EXTRAS_METADATA } from '@nestjs/microservices/constants.js';
import type { ExceptionFiltersContext } from '@nestjs/microservices/context/exception-filters-context.js';
import { RpcContextCreator } from '@nestjs/microservices/context/rpc-context-creator.js';
import { currentContext } from '../util/async-context.js';
import { addCaptureFilter, lastResort } from './error-capture.js';
import { type Declared, DECLARED, wrapMethod } from './handler.decorator.js';
import { noteGuards } from './http-only.js';
import { currentInvocation, identityOf, type Method } from './invocation.js';

/** The handlers by prototype and name, as a wrapper that comes later may drop their metadata. */
const known = new WeakMap<object, Map<string, Declared | undefined>>();
const outerWatchers = new WeakMap<Method, Method>();
/** Guards and interceptors get the application's own function from `getHandler()`, as it may be a key of theirs. */
const watchedBy = new WeakMap<object, Method>();
const creators = new WeakMap<RpcContextCreator, RpcContextCreator>();
let isInstalled = false;

/** Says which handler the method is, or with `undefined`, that it is none any more. */
export function markHandler(prototype: object, name: string, declared: Declared | undefined): void {
  known.set(prototype, (known.get(prototype) ?? new Map<string, Declared | undefined>()).set(name, declared));
}

/** From now on, the function that Nest calls for a handler is always a watched one. */
export function watchOutermostFunctions(): void {
  if (isInstalled) return;
  isInstalled = true;
  const { create } = RpcContextCreator.prototype as { create: Method };
  const bind: Method = function (instance, callback, moduleKey, name, ...rest) {
    const declared = declaredOn(Object.getPrototypeOf(instance) as Record<string, object>, name as string);
    if (!declared) return create.call(this, instance, callback, moduleKey, name, ...rest);
    const creator = forHandlers(this as RpcContextCreator);
    return create.call(creator, instance, watched(callback as Method, declared), moduleKey, name, ...rest);
  };
  Object.assign(RpcContextCreator.prototype, { create: bind });
}

function declaredOn(prototype: Record<string, object>, name: string): Declared | undefined {
  const extras = Reflect.getMetadata(PATTERN_EXTRAS_METADATA, prototype[name] ?? {}) as
    Record<string, Declared> | undefined;
  return extras?.[DECLARED] ?? known.get(prototype)?.get(name);
}

function watched(callback: Method, declared: Declared): Method {
  let watcher = identityOf(callback) === declared ? callback : outerWatchers.get(callback);
  if (!watcher || identityOf(watcher) !== declared) {
    watcher = wrapMethod(callback, declared);
    outerWatchers.set(callback, watcher);
    watchedBy.set(watcher, callback);
  }
  addCaptureFilter(watcher);
  return watcher;
}

/** Nest's creator, changed to show the transport a handler's guards, the start of its pipes, and the errors that its filters leave. */
function forHandlers(creator: RpcContextCreator): RpcContextCreator {
  const cached = creators.get(creator);
  if (cached) return cached;
  const filters = Reflect.get(creator, 'exceptionFiltersContext') as ExceptionFiltersContext;
  const exceptionFiltersContext: Pick<ExceptionFiltersContext, 'create'> = {
    create(...args) {
      const handler = filters.create(...args);
      const invoke = handler.invokeCustomFilters.bind(handler);
      handler.invokeCustomFilters = (error: unknown, host: ArgumentsHost) =>
        lastResort(error, host, () => invoke(error, host));
      return handler;
    },
  };
  const createGuardsFn: RpcContextCreator['createGuardsFn'] = (guards, instance, callback, ...rest) => {
    noteGuards(identityOf(callback)!, guards as object[]);
    return creator.createGuardsFn(guards, instance, watchedBy.get(callback) ?? callback, ...rest);
  };
  const consumer = Reflect.get(creator, 'interceptorsConsumer') as InterceptorsConsumer;
  const interceptorsConsumer: Pick<InterceptorsConsumer, 'intercept'> = {
    intercept: (interceptors, args, instance, callback, ...rest) =>
      consumer.intercept(interceptors, args, instance, watchedBy.get(callback) ?? callback, ...rest),
  };
  const createPipesFn: RpcContextCreator['createPipesFn'] = (pipes, parameters) => {
    const applyPipes = creator.createPipesFn(pipes, parameters);
    if (!applyPipes || (pipes.length === 0 && parameters.every((each) => each.pipes.length === 0))) return applyPipes;
    return (...args) => {
      // A pipe's error leaves an interceptor's async context before any filter sees it.
      const invocation = currentInvocation.getStore();
      if (invocation) invocation.context = currentContext();
      return applyPipes(...args);
    };
  };
  const changes = { exceptionFiltersContext, interceptorsConsumer, createGuardsFn, createPipesFn };
  const derived = Object.assign(Object.create(creator) as RpcContextCreator, changes);
  creators.set(creator, derived);
  return derived;
}
