import type { Type } from '@nestjs/common';
import type { ApplicationConfig, ModulesContainer } from '@nestjs/core';
import type { MessageHandler } from '@nestjs/microservices';
import { PATTERN_METADATA } from '@nestjs/microservices/constants.js';
import { recordHandler, watchOutermostFunctions } from './binding.js';
import type { NestHandler } from './call-handler.js';
import { controllerMethods, type HandlerMethod } from './discovery.js';
import { addCaptureFilter, hasOwnFilters } from './error-capture.js';
import type { Declaration, Declared } from './handler.decorator.js';
import { idleHandlers } from './idle-handlers.js';

/**
 * One application's handlers, and Nest's pipeline for each. Methods can be decorated and wrapped until the application
 * starts.
 */
export class Handlers {
  readonly methods: HandlerMethod[] = [];
  private readonly pipelines = new Map<Declared, NestHandler>();
  /** Set once the list is final. */
  private running: Map<Type, Set<Declaration>> | undefined;

  constructor(
    private readonly modules: ModulesContainer,
    private readonly application: ApplicationConfig,
  ) {
    watchOutermostFunctions();
    this.discover();
  }

  add(methods: readonly HandlerMethod[]): void {
    this.methods.push(...methods);
    for (const { owner, name, declared } of methods) recordHandler(owner.prototype as object, name, declared);
    this.captureErrors();
  }

  /** Stores the pipeline that Nest built for a handler. */
  bind(declared: Declared, pipeline: MessageHandler): void {
    if (!this.methods.some((method) => method.declared === declared)) this.discover();
    const globals = this.application.getGlobalFilters().length + this.application.getGlobalRequestFilters().length;
    const own = this.methods.some((each) => each.declared === declared && hasOwnFilters(each.owner, currentOf(each)));
    this.pipelines.set(declared, { pipeline, identity: declared, hasFilters: globals > 0 || own });
  }

  pipelineOf(declared: Declared): NestHandler {
    return this.pipelines.get(declared)!;
  }

  /** Returns the handlers that get a consumer. One that is found later does not run. */
  finalise(): readonly HandlerMethod[] {
    if (!this.running) {
      this.running = new Map();
      for (const { owner, declared } of this.methods) {
        this.running.set(owner, new Set([...(this.running.get(owner) ?? []), ...declared.declarations]));
      }
    }
    // Nest may register handlers later, but never one whose metadata is gone. Such a handler is left out, so that its
    // messages wait instead of failing.
    return this.methods.filter(
      (method) => this.pipelines.has(method.declared) || Reflect.hasMetadata(PATTERN_METADATA, currentOf(method)),
    );
  }

  /**
   * Adds the capture filter to the functions that are on the prototypes. Nest reads the filters from there when a
   * request-scoped provider fails.
   */
  captureErrors(): void {
    for (const method of this.methods) addCaptureFilter(currentOf(method));
  }

  /** Returns a warning for each handler that Nest has no pipeline for. */
  unbound(): string[] {
    return this.methods
      .filter(({ declared }) => !this.pipelines.has(declared))
      .map(
        ({ owner, name }) =>
          `${owner.name}.${name}: this handler does not run, as its method was replaced by a function without its metadata. ` +
          'Copy the metadata to the wrapper.',
      );
  }

  /** Returns a warning for each use of the decorator that does not run. */
  idle(): string[] {
    const visible = new Set(controllerMethods(this.modules).flatMap(({ declared }) => declared.declarations));
    return idleHandlers(this.modules, (owner) => this.running?.get(owner) ?? new Set(), visible);
  }

  /** Adds the handlers that were decorated by hand since the last call. */
  discover(): void {
    if (this.running) return;
    const isKnown = ({ owner, name }: HandlerMethod): boolean =>
      this.methods.some((known) => known.owner === owner && known.name === name);
    this.add(controllerMethods(this.modules).filter((method) => !isKnown(method)));
  }
}

function currentOf({ owner, name }: HandlerMethod): object {
  return (owner.prototype as Record<string, object>)[name]!;
}
