import type { CoreMessage } from '../../broker/core.js';
import { refuseIfAny } from '../../core/errors.js';
import type { Context } from '../../core/context.js';
import type { BackgroundService } from '../../core/runtime/feature.js';
import { runInCleanContext } from '../../util/async-context.js';
import { formatDuration } from '../../util/duration.js';
import { messageOf } from '../../util/error-text.js';
import { IdleWaiters } from '../../util/idle-waiters.js';
import { Exchange } from './exchange.js';
import type { PatternSettings } from './options.js';
import { chooserFor, refuseDeclaredSubjects, refuseStoredSubjects, type RequestRoute } from './routing.js';
import { readRequest, type ToSubject } from './wire.js';

const MAX_WAITING_BYTES = 64 * 1024 * 1024;
/** An overload is reported at most once in this interval, because reporting adds to the load. */
const OVERLOAD_INTERVAL = 5000;

/** Serves requests, with limits on how many run, how many wait, and how long each one takes. */
export class Responder implements BackgroundService {
  private readonly running = new Set<Exchange>();
  /** The queued requests, in order of arrival. */
  private readonly waiting = new Map<Exchange, RequestRoute>();
  private waitingBytes = 0;
  private overloadReportedAt = -Infinity;
  private readonly unsubscribers = new Map<RequestRoute, () => Promise<void>>();
  private readonly idle = new IdleWaiters(() => this.running.size === 0);

  constructor(
    private readonly context: Context,
    private readonly limits: PatternSettings['requests'],
    private readonly routes: readonly RequestRoute[],
    private readonly toSubject: ToSubject,
  ) {}

  check(): Promise<void> {
    return refuseStoredSubjects(this.context.broker, this.context.clock, this.routes);
  }

  /** The part of `check` that needs no server. */
  checkDeclared(): void {
    refuseDeclaredSubjects(this.context.settings.streams, this.routes);
  }

  /** Subscribes, and resolves once the server sends requests to this process. A second call tries the refused patterns. */
  async start(): Promise<void> {
    const { core } = this.context.broker;
    const refusals = new Map<RequestRoute, string>();
    for (const route of this.routes.filter((each) => !this.unsubscribers.has(each))) {
      const choose = chooserFor(route, this.routes);
      const unsubscribe = core.serve(route, {
        receive: (message) => this.receive(choose(message.subject), message),
        // A refusal after start-up reaches `onError` through the connection.
        failed: ({ message }) => refusals.set(route, `${route.label}: ${message} in the queue group ${route.queue}.`),
      });
      this.unsubscribers.set(route, unsubscribe);
    }
    await core.flush();
    for (const route of refusals.keys()) {
      await this.unsubscribers.get(route)!();
      this.unsubscribers.delete(route);
    }
    refuseIfAny([...refusals.values()]);
  }

  /** Stops accepting requests, and resolves once the accepted ones are answered. */
  async drain(): Promise<void> {
    await Promise.all([...this.unsubscribers.values()].map((unsubscribe) => unsubscribe()));
    await this.idle.wait();
  }

  /** Sends an error reply to every unanswered request, so that its caller stops waiting. */
  abandon(reason: Error): void {
    const left = [...this.waiting.keys(), ...this.running];
    if (left.length === 0) return;
    for (const exchange of left) exchange.refuse(503, 'The service shut down before it had answered');
    const error = new Error(`${reason.message} with ${left.length} request(s) unfinished.`);
    this.context.notifier.report(error, { source: 'shutdown' });
  }

  private readonly report = (error: Error, subject: string): void =>
    this.context.notifier.report(error, { source: 'request', subject });

  private receive(route: RequestRoute | undefined, message: CoreMessage): void {
    if (!route) return;
    const { broker, clock } = this.context;
    let exchange: Exchange;
    try {
      exchange = new Exchange(broker.core, message, readRequest(message, this.toSubject), this.report);
    } catch (cause) {
      this.report(new Error(`${route.label} got a request that it cannot read.`, { cause }), message.subject);
      return new Exchange(broker.core, message, { payload: undefined }, this.report).refuse(400, messageOf(cause));
    }
    const { concurrency, maxWaiting } = this.limits;
    const mustWait = this.running.size >= concurrency;
    if (mustWait && (this.waiting.size >= maxWaiting || this.waitingBytes + message.data.length > MAX_WAITING_BYTES)) {
      return this.rejectOverloaded(exchange);
    }
    const cancel = clock.after(route.timeout, () => this.expire(route, exchange));
    exchange.onOver = () => {
      cancel();
      if (mustWait) this.leaveQueue(exchange);
    };
    if (!mustWait) {
      void this.run(route, exchange);
      return;
    }
    this.waiting.set(exchange, route);
    this.waitingBytes += message.data.length;
  }

  private async run(route: RequestRoute, exchange: Exchange): Promise<void> {
    this.running.add(exchange);
    try {
      await runInCleanContext(() => route.handle(exchange));
    } catch (error) {
      exchange.crash(error);
    }
    this.running.delete(exchange);
    for (const [next, nextRoute] of this.waiting) {
      this.leaveQueue(next);
      void this.run(nextRoute, next);
      return;
    }
    this.idle.check();
  }

  private leaveQueue(exchange: Exchange): void {
    if (this.waiting.delete(exchange)) this.waitingBytes -= exchange.message.data.length;
  }

  private expire({ label, timeout }: RequestRoute, exchange: Exchange): void {
    const limit = formatDuration(timeout);
    exchange.refuse(504, `The request was not answered within ${limit}`);
    this.report(new Error(`${label} did not answer within its timeout of ${limit}.`), exchange.message.subject);
  }

  private rejectOverloaded(exchange: Exchange): void {
    exchange.refuse(503, 'The service is overloaded');
    const now = this.context.clock.now();
    if (now - this.overloadReportedAt < OVERLOAD_INTERVAL) return;
    this.overloadReportedAt = now;
    const load = `${this.running.size} are running and ${this.waiting.size} waiting`;
    const fix = 'Add instances, or raise `requests.concurrency` or `requests.maxWaiting`';
    this.report(new Error(`Requests are being turned away, as ${load}. ${fix}.`), exchange.message.subject);
  }
}
