import type { Context } from '../../core/context.js';
import type { Engine } from '../../core/runtime/engine.js';
import type { Schedules } from '../scheduling/schedules.js';
import type { Outgoing } from './outgoing.js';
import type { PublishResult } from './publish-error.js';

/** Wraps each publish in a span. It runs the given work once, and never changes its result. */
export interface PublishTracer {
  /** Calls `send` with a message that has the trace context in its headers, and counts it in its size. */
  send(message: Outgoing, send: (message: Outgoing) => Promise<PublishResult>): Promise<PublishResult>;
  /** Like `send`, for a message that is stored first and sent later. */
  create(message: Outgoing, write: (message: Outgoing) => Promise<void>): Promise<void>;
}

/** What the publisher and the outbox use. */
export interface PublishingContext extends Context {
  readonly connection: Pick<Engine, 'ready' | 'isConnected' | 'finishBeforeClose' | 'backgroundStart'>;
  readonly schedules: Schedules;
  readonly publishTimeout: number;
  /** Set only while an OpenTelemetry SDK is registered. */
  tracer: PublishTracer | undefined;
}
