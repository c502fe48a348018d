import type { CoreMessage } from '../../broker/core.js';
import type { Context } from '../../core/context.js';
import type { Engine } from '../../core/runtime/engine.js';
import type { Schedules } from '../scheduling/schedules.js';
import type { PublishInterceptors } from './interceptors.js';
import type { Outgoing } from './outgoing.js';
import type { HeaderPropagation } from './propagation.js';
import type { PublishResult } from './publish-error.js';

/** Wraps each publish and request in a span. It runs the given work once, and never changes its result. */
export interface PublishTracer {
  /** Calls `send` with a message that has the trace context in its headers, and counts it in its size. */
  send(message: Outgoing, send: (message: Outgoing) => Promise<PublishResult>): Promise<PublishResult>;
  /** Like `send`, for a message that is stored first and sent later. */
  create(message: Outgoing, write: (message: Outgoing) => Promise<void>): Promise<void>;
  /** Wraps the publish of an outbox row. The row keeps its headers, which have the context of `create`. */
  relay(message: Outgoing, send: () => Promise<PublishResult>): Promise<PublishResult>;
  /** Like `send`, for a request. `template` is the subject of its contract. */
  request(message: Outgoing, template: string | undefined, ask: (message: Outgoing) => Promise<void>): Promise<void>;
  /** Wraps the serving of a request. `answer` resolves with the code of the error reply, if there was one. */
  serve(pattern: string, request: CoreMessage, answer: () => Promise<number | undefined>): Promise<void>;
}

/** What the publisher, the outbox and requests use. */
export interface PublishingContext extends Context {
  readonly connection: Pick<Engine, 'ready' | 'isConnected' | 'finishBeforeClose' | 'backgroundStart'>;
  readonly schedules: Schedules;
  readonly publishTimeout: number;
  readonly propagation: HeaderPropagation;
  readonly interceptors: PublishInterceptors;
  /** How many publishes are waiting for their schemas. */
  readonly runningChecks: { count: number };
  /** Set only while an OpenTelemetry SDK is registered. */
  tracer: PublishTracer | undefined;
}
