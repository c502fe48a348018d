// A decorator, a constructor or another module's hook can wrap a handler's method at any time, and only the outermost
// function knows whether the work is committed. `RpcContextCreator.create` is the only place where Nest reads that
// function, both for singletons and for each message in request scope. It has no hook, so this file wraps it. It is an
// undocumented API, so tests check it on both major versions of Nest. Methods of other transports are not changed.
import type { ArgumentsHost } from '@nestjs/common';
import type { InterceptorsConsumer } from '@nestjs/core/interceptors/interceptors-consumer.js';
import { PATTERN_EXTRAS_METADATA } from '@nestjs/microservices/constants.js';
import type { ExceptionFiltersContext } from '@nestjs/microservices/context/exception-filters-context.js';
import { RpcContextCreator } from '@nestjs/microservices/context/rpc-context-creator.js';
import { currentContext } from '../util/async-context.js';
import { addCaptureFilter, captureUnhandled } from './error-capture.js';
import { type Declared, DECLARED, wrapMethod } from './handler.decorator.js';
import { noteGuards } from './http-only.js';
import { currentInvocation, identityOf, isPromiseLike, type Method } from './invocation.js';

/** The handlers by prototype and method name. They are kept here because a later wrapper may drop their metadata. */
const knownHandlers = new WeakMap<object, Map<string, Declared | undefined>>();
const outerWatchers = new WeakMap<Method, Method>();
/**
 * The application's function behind each watcher. `getHandler()` must return that one, because guards and interceptors
 * may use it as a key.
 */
const watchedBy = new WeakMap<object, Method>();
const creators = new WeakMap<RpcContextCreator, RpcContextCreator>();
let isInstalled = false;

/** Records which handler the method is. Pass `undefined` when it stops being a handler. */
export function recordHandler(prototype: object, name: string, declared: Declared | undefined): void {
  knownHandlers.set(
    prototype,
    (knownHandlers.get(prototype) ?? new Map<string, Declared | undefined>()).set(name, declared),
  );
}

/** Patches Nest, once per process, so that the function that it calls for a handler is always a watcher. */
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
  return extras?.[DECLARED] ?? knownHandlers.get(prototype)?.get(name);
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

/**
 * Derives a creator from Nest's that shows the transport a handler's guards, the start of its pipes, and the errors
 * that its filters do not handle.
 */
function forHandlers(creator: RpcContextCreator): RpcContextCreator {
  const cached = creators.get(creator);
  if (cached) return cached;
  const filters = Reflect.get(creator, 'exceptionFiltersContext') as ExceptionFiltersContext;
  const exceptionFiltersContext: Pick<ExceptionFiltersContext, 'create'> = {
    create(...args) {
      const handler = filters.create(...args);
      const invoke = handler.invokeCustomFilters.bind(handler);
      handler.invokeCustomFilters = (error: unknown, host: ArgumentsHost) =>
        captureUnhandled(error, host, () => invoke(error, host));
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
    if (!applyPipes) return applyPipes;
    if (pipes.length === 0 && parameters.every((each) => each.pipes.length === 0)) return withoutPipes(parameters);
    return (...args) => {
      // The context is saved here, because a pipe's error leaves an interceptor's async context before any filter sees
      // it.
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

type Parameter = Parameters<RpcContextCreator['createPipesFn']>[1][number];

/**
 * Fills in the arguments of a method that has no pipes. Nest would create several promises for each parameter, which
 * cost more than the rest of its pipeline.
 */
function withoutPipes(parameters: readonly Parameter[]): (args: unknown[], ...given: unknown[]) => Promise<void> {
  return async (args, ...given) => {
    for (const { index, extractValue } of parameters) args[index] = (extractValue as Method)(...given);
    // A custom parameter decorator can return a promise.
    if (args.some(isPromiseLike)) Object.assign(args, await Promise.all(args));
  };
}
