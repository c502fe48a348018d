import type { ModulesContainer } from '@nestjs/core';
import type { BaseRpcContext, MessageHandler } from '@nestjs/microservices';
import { refuseIfAny } from '../core/errors.js';
import type { Feature } from '../core/runtime/feature.js';
import type { Assembly } from '../create-engine.js';
import { Responder } from '../features/requests/responder.js';
import type { ToSubject } from '../features/requests/wire.js';
import { toError } from '../util/error-text.js';
import { checkMessagePatterns, requestSubjects } from './message-patterns.js';
import { plainMethods } from './plain-patterns.js';

/** Runs the work between Nest's instrumentation hooks, and passes their errors to `report`. */
type Instrument = <T>(context: BaseRpcContext, work: () => Promise<T>, report: (error: unknown) => void) => Promise<T>;

/** @internal Serves the application's `@MessagePattern` methods. If a step fails, the connection is closed. */
export class RequestServing {
  /** Nest's pipeline for each subject. */
  readonly handlers = new Map<string, MessageHandler>();
  private responder: Responder | undefined;
  private serving: Promise<void> | undefined;

  constructor(
    private readonly assembly: Assembly,
    private readonly toSubject: ToSubject,
    private readonly instrument: Instrument,
  ) {}

  /** Returns the feature that tells start-up which subscriptions the methods are still to open. */
  feature(modules: ModulesContainer, hasNestNats: () => boolean): Feature {
    const { engine, settings } = this.assembly;
    const isPending = (): boolean => !hasNestNats() && !engine.backgroundStart?.isDone('requests');
    const subjects = (): string[] => (isPending() ? requestSubjects(modules, settings, this.toSubject) : []);
    return { needs: () => [{ grants: [{ role: 'worker', subscribe: subjects() }] }] };
  }

  /** Checks the methods, unless Nest's own NATS transport is there to serve them. */
  prepare(modules: ModulesContainer, hasNestNats: boolean): Promise<void> {
    return this.assembly.engine.closeOnFailure(async () => {
      this.responder ??= this.createResponder(modules, hasNestNats);
      if (this.assembly.engine.backgroundStart) this.responder?.checkDeclared();
      else await this.responder?.check();
    });
  }

  /** Subscribes to the patterns. Unless that runs in the background, it resolves once the server sends requests here. */
  serve(): Promise<void> {
    const { context, engine } = this.assembly;
    const { responder } = this;
    const start = async (): Promise<void> => {
      if (!context.shutdown.draining.aborted) await responder?.start();
    };
    if (!engine.backgroundStart) return (this.serving ??= engine.closeOnFailure(start));
    if (responder) void engine.backgroundStart.run('requests', () => responder.check().then(start));
    return Promise.resolve();
  }

  private createResponder(modules: ModulesContainer, hasNestNats: boolean): Responder | undefined {
    const { context, engine, settings } = this.assembly;
    if (!settings.consume || this.handlers.size === 0) return undefined;
    if (hasNestNats) {
      context.notifier.log('log', "Nest's own NATS transport is attached, so @MessagePattern is left to it.");
      return undefined;
    }
    const report = (error: unknown): void => context.notifier.report(toError(error), { source: 'hook' });
    const { routes, problems } = checkMessagePatterns(plainMethods(modules, 'MESSAGE'), settings.requests, {
      toSubject: this.toSubject,
      publishing: this.assembly.publishing,
      pipelineOf: (subject) => this.handlers.get(subject)!,
      instrument: (rpc, work) => this.instrument(rpc, work, report),
    });
    refuseIfAny(problems);
    const responder = new Responder(context, settings.requests, routes, this.toSubject);
    engine.addService(responder);
    return responder;
  }
}
