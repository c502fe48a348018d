import type { Context } from '../../core/context.js';
import type { Engine } from '../../core/runtime/engine.js';
import type { Schedules } from '../scheduling/schedules.js';
import type { Outgoing } from './outgoing.js';
import type { PublishResult } from './publish-error.js';

/** Goes around each publish. It runs the given work once, and never changes its result. */
export interface PublishTracer {
  /** `send` gets the message with the trace context in its headers and in its size. */
  send(message: Outgoing, send: (message: Outgoing) => Promise<PublishResult>): Promise<PublishResult>;
  /** The same for a message that is stored now and sent later. */
  create(message: Outgoing, write: (message: Outgoing) => Promise<void>): Promise<void>;
}

/** What the publisher and the outbox use. */
export interface PublishingContext extends Context {
  readonly connection: Pick<Engine, 'ready' | 'isConnected' | 'finishBeforeClose'>;
  readonly schedules: Schedules;
  readonly publishTimeout: number;
  /** Set only while an OpenTelemetry SDK is registered. */
  tracer: PublishTracer | undefined;
}
