import type { DeadLetterReason, Outcome } from '../delivery/delivery.js';
import type { Step } from '../delivery/pipeline.js';
import type { Outgoing } from '../../features/publishing/outgoing.js';
import type { PublishResult } from '../../features/publishing/publish-error.js';
import type { Route } from './route.js';

/** @internal What OpenTelemetry adds to the transport. It runs the given work once, and never changes its result. */
export interface Telemetry {
  /** Goes around each attempt of the handler. */
  step(route: Route): Step;
  /** `send` gets the message with the trace context in its headers and in its size. */
  send(message: Outgoing, send: (message: Outgoing) => Promise<PublishResult>): Promise<PublishResult>;
  /** The same, for a message that is written down now and sent later. */
  create(message: Outgoing, write: (message: Outgoing) => Promise<void>): Promise<void>;
  settled(consumer: string, outcome: Outcome): void;
  deadLettered(consumer: string, reason: DeadLetterReason): void;
}
