import type { NatsConnection } from '@nats-io/transport-node';
import type { ApplicationConfig, ModuleRef, ModulesContainer } from '@nestjs/core';
import {
  type AsyncMicroserviceOptions,
  type BaseRpcContext,
  type CustomTransportStrategy,
  type MessageHandler,
  Server,
  Transport,
} from '@nestjs/microservices';
import { mergeOptions } from '../options/handler-options.js';
import type { Outcome } from '../core/delivery/delivery.js';
import type { HeldMessage } from '../core/delivery/held-message.js';
import { refuseIfAny } from '../core/errors.js';
import type { JetStreamStatus } from '../core/runtime/engine.js';
import type { Assembly } from '../create-engine.js';
import type { JetStreamEvents } from '../core/logging/notifier.js';
import type { Route } from '../core/runtime/route.js';
import { acceptingContracts } from '../features/contracts/contract.js';
import { loadValidatorOf } from '../features/contracts/validation.js';
import { toError } from '../util/error-text.js';
import { show } from '../util/text.js';
import { JetStreamBatchContext } from './batch-context.js';
import { callHandler, type CallObserver, type HandlerContext } from './call-handler.js';
import { type Connection, Connections } from './connections.js';
import { contextOf, payloadOf } from './contract-context.js';
import { checkHandlers, type Handler, providerProblems } from './discovery.js';
import { adoptEventPatterns } from './event-patterns.js';
import { type Declared, DECLARED, TRANSPORT } from './handler.decorator.js';
import { Handlers } from './handlers.js';
import { providerResolver } from './providers.js';
import { RequestServing } from './request-serving.js';
import { type HandlerCalls, toRoute } from './routes.js';
import { SERVER } from './tokens.js';
import { transactionProblems } from './transaction-checks.js';

/** How long after bootstrap a warning is logged if the transport was never started. */
const LISTEN_REMINDER = 10_000;

/**
 * The transport strategy. `JetStreamModule` provides it.
 *
 * @example
 * app.connectMicroservice({ strategy: app.get(JetStreamServer) }, { inheritAppConfig: true });
 * await app.startAllMicroservices();
 */
export class JetStreamServer extends Server<JetStreamEvents, JetStreamStatus> implements CustomTransportStrategy {
  /** Distinguishes this transport's handlers from those of other transports. */
  override transportId: symbol = TRANSPORT;
  /** @internal */
  readonly connections: Connections;
  /** This is a function so that logging the server does not print Nest's container, which holds the NATS password. */
  private readonly nest: () => { modules: ModulesContainer; moduleRef: ModuleRef; handlers: Handlers };
  private readonly warned = new Set<string>();
  private readonly requests: RequestServing;
  private readonly toSubject = acceptingContracts((pattern) => this.normalizePattern(pattern));
  private readonly foreignPatterns: unknown[] = [];
  private readonly defaultStartHook: unknown;
  private listening = false;
  private bootstrapped = false;

  /** @internal */
  constructor(
    private readonly assembly: Assembly,
    modules: ModulesContainer,
    moduleRef: ModuleRef,
    application: ApplicationConfig,
  ) {
    super();
    const { engine, settings } = assembly;
    this.connections = new Connections({ name: undefined, assembly });
    this.requests = new RequestServing(assembly, this.toSubject, (context, work, report) =>
      this.isInstrumented ? this.betweenHooks(context, work, report) : work(),
    );
    assembly.features.push(this.requests.feature(modules, () => this.hasNestNats));
    this.defaultStartHook = this.onProcessingStartHook;
    engine.onStatus = (status) => this._status$.next(status);
    const handlers = new Handlers(modules, application);
    this.nest = () => ({ modules, moduleRef, handlers });
    if (settings.eventPatterns) {
      const { methods, release } = adoptEventPatterns(modules, this.toSubject);
      handlers.add(methods);
      engine.finishBeforeClose(() => Promise.resolve(release()));
    }
  }

  /** Called by Nest for each handler. */
  override addHandler(
    pattern: unknown,
    pipeline: MessageHandler,
    isEvent?: boolean,
    extras: Record<string, unknown> = {},
  ): void {
    const declared = extras[DECLARED] as Declared | undefined;
    if (!declared && !isEvent && this.assembly.settings.requests.isServed) {
      this.requests.handlers.set(this.toSubject(pattern), pipeline);
    } else if (!declared) {
      this.foreignPatterns.push(pattern);
    } else {
      this.nest().handlers.bind(declared, pipeline);
    }
  }

  /** Called by Nest. Handlers start once the application has also finished its bootstrap hooks. */
  async listen(callback: (error?: unknown) => void): Promise<void> {
    try {
      await this.prepare();
      if (this.assembly.settings.consume) for (const text of this.nest().handlers.unbound()) this.warnOnce(text);
      await this.requests.prepare(this.nest().modules, this.hasNestNats);
      this.listening = true;
      await this.startIfReady();
    } catch (error) {
      await this.connections.close();
      return callback(error);
    }
    callback();
  }

  /**
   * Called by Nest for a graceful shutdown. It lets running handlers finish. The connection closes with the
   * application.
   */
  close(): Promise<void> {
    return this.connections.drain();
  }

  /** Listens for one of the transport's events. */
  on<Event extends keyof JetStreamEvents, Listener extends JetStreamEvents[Event] = JetStreamEvents[Event]>(
    event: Event,
    listener: Listener,
  ): void {
    this.assembly.context.notifier.on(event, listener);
  }

  /**
   * Returns the NATS client's `NatsConnection`. Call it again after a `reconnect` event, because a closed connection is
   * replaced.
   */
  unwrap<T = NatsConnection>(): T {
    const connection = this.assembly.context.broker.unwrap();
    if (connection) return connection as T;
    const when = this.assembly.engine.backgroundStart ? "`status` is 'connected'" : 'the application has started';
    throw new Error(`There is no NATS connection yet. Call unwrap() once ${when}.`);
  }

  /** @internal Checks the handlers, and creates what they need on the server. */
  prepare(): Promise<void> {
    const resolve = providerResolver(this.nest().moduleRef, 'JetStreamModule');
    return this.connections.prepare((connection) => {
      for (const { schema } of connection.assembly.settings.sends) loadValidatorOf(schema);
      connection.assembly.publishing.interceptors.resolve((each) => resolve(each, 'publishInterceptors', 'intercept'));
      return (connection.routes ??= this.findRoutes(connection));
    });
  }

  /** @internal */
  async applicationBootstrapped(): Promise<void> {
    const { context, settings } = this.assembly;
    const { clock, notifier, shutdown } = context;
    for (const { assembly } of this.connections.all) assembly.telemetry.applicationBootstrapped();
    this.nest().handlers.captureErrors();
    if (settings.consume) for (const warning of this.nest().handlers.idle()) this.warnOnce(warning);
    this.bootstrapped = true;
    await this.startIfReady();
    const hasHandlers = this.nest().handlers.methods.length + this.requests.handlers.size > 0;
    if (this.listening || !settings.consume || !hasHandlers || shutdown.draining.aborted) return;
    const cancel = clock.after(LISTEN_REMINDER, () => {
      if (!this.listening)
        notifier.log(
          'warn',
          'No JetStream handler runs, as the transport was never started. Call app.startAllMicroservices().',
        );
    });
    shutdown.draining.addEventListener('abort', cancel);
  }

  private async startIfReady(): Promise<void> {
    if (!this.listening || !this.bootstrapped) return;
    if (this.foreignPatterns.length > 0 && this.transports().length === 1) {
      const patterns = this.foreignPatterns.splice(0).map(show).join(', ');
      this.assembly.context.notifier.log(
        'warn',
        `No transport serves @EventPattern or @MessagePattern for ${patterns}. ` +
          'For JetStream, use @JetStreamHandler, or see the module options `eventPatterns` and `requests`.',
      );
    }
    await this.requests.serve();
    for (const { assembly } of this.connections.all) assembly.engine.start();
  }

  /**
   * True if Nest's own NATS transport is attached. It subscribes to the same patterns, so each request would run twice.
   */
  private get hasNestNats(): boolean {
    return this.transports().some((each) => (each as Server | undefined)?.transportId === Transport.NATS);
  }

  /** @internal True once the application has connected this transport. */
  get isAttached(): boolean {
    return this.transports().includes(this);
  }

  private transports(): unknown[] {
    const attached: unknown[] = [];
    this.nest()
      .modules.getRpcTargetRegistry()
      .subscribe((transport) => attached.push(transport))
      .unsubscribe();
    return attached;
  }

  /** @internal Returns the checked handlers, for a caller that needs them before Nest has registered them. */
  routes(connection: Connection): Route[] {
    this.nest().handlers.discover();
    return (connection.routes ??= this.findRoutes(connection));
  }

  private findRoutes({ name, assembly }: Connection): Route[] {
    const { settings, database } = assembly;
    const names = this.connections.all.map((each) => each.name);
    const { handlers, problems } = checkHandlers(this.nest().handlers.finalise(), settings, name, names);
    if (settings.consume && handlers.length > 0 && !this.isAttached) {
      problems.push(
        `${handlers[0]!.label}: no transport is attached, so no handler would run. Start with ` +
          'NestFactory.createMicroservice(AppModule, jetStreamTransport()), or before app.init() or app.listen() call ' +
          'app.connectMicroservice({ strategy: app.get(JetStreamServer) }, { inheritAppConfig: true }). ' +
          'If this process is meant to run no handlers, set `consume: false` in JetStreamModule.',
      );
    }
    if (settings.consume) problems.push(...handlers.flatMap((each) => transactionProblems(each, settings, database)));
    refuseIfAny([...providerProblems(this.nest().modules), ...problems]);
    return (settings.consume ? handlers : []).map((handler) =>
      toRoute(handler, assembly, this.nest().moduleRef, this.callsOf(handler, assembly)),
    );
  }

  private callsOf({ declared, declaration }: Handler, { settings }: Assembly): HandlerCalls {
    const { batch, timeout, transactional } = mergeOptions(settings.defaults, declaration.options);
    const { handlers } = this.nest();
    const observer: CallObserver = {
      needsContextEarly: Boolean(batch || timeout || transactional),
      onLateError: this.assembly.context.notifier.reporter('hook'),
      onHint: (hint) => this.warnOnce(hint),
    };
    const call = (payload: unknown, context: HandlerContext, messages: readonly HeldMessage[]): Promise<Outcome> => {
      const handler = handlers.pipelineOf(declared);
      if (!this.isInstrumented) return callHandler(handler, payload, context, messages, observer);
      const report = (error: unknown): void => observer.onLateError(toError(error), messages[0]!);
      return this.betweenHooks(context, () => callHandler(handler, payload, context, messages, observer), report);
    };
    return {
      handle: (held) => call(payloadOf(held), contextOf(held), [held]),
      handleBatch: (each) => call(each.messages.map(payloadOf), new JetStreamBatchContext(each), each.messages),
    };
  }

  /** Logs a warning once. `warned` stays small: it has at most one line for each handler, guard and filter. */
  private warnOnce(text: string): void {
    if (!this.warned.has(text)) this.assembly.context.notifier.log('warn', text);
    this.warned.add(text);
  }

  /** Runs the work between Nest's instrumentation hooks, neither of which can change its outcome. */
  private betweenHooks<T>(
    context: BaseRpcContext,
    work: () => Promise<T>,
    report: (error: unknown) => void,
  ): Promise<T> {
    return new Promise((resolve, reject) => {
      let run: Promise<T> | undefined;
      const done = (): Promise<unknown> => {
        run ??= work();
        resolve(run);
        return Promise.allSettled([run])
          .then(() => this.onProcessingEndHook?.(TRANSPORT, context))
          .catch(report);
      };
      new Promise((started) => started(this.onProcessingStartHook(TRANSPORT, context, done))).catch((error: unknown) =>
        run ? report(error) : reject(toError(error)),
      );
    });
  }

  private get isInstrumented(): boolean {
    return this.onProcessingStartHook !== this.defaultStartHook || this.onProcessingEndHook !== undefined;
  }
}

/**
 * Returns the options for `NestFactory.createMicroservice` that make an application a JetStream worker.
 *
 * @example
 * const app = await NestFactory.createMicroservice(AppModule, jetStreamTransport());
 * app.enableShutdownHooks();
 * await app.listen();
 */
export function jetStreamTransport(): AsyncMicroserviceOptions {
  return { inject: [SERVER], useFactory: (strategy: JetStreamServer) => ({ strategy }) };
}
