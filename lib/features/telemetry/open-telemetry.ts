import type { NewStream } from '../../broker/broker.js';
import type { CoreMessage } from '../../broker/core.js';
import type { DeadLetterReason, Outcome } from '../../core/delivery/delivery.js';
import type { Step } from '../../core/delivery/pipeline.js';
import type { Outgoing } from '../publishing/outgoing.js';
import type { PublishResult } from '../publishing/publish-error.js';
import type { Route } from '../../core/runtime/route.js';
import type { PublishTracer } from '../publishing/context.js';
import { ofConsumer, OTHER, REASON } from './attributes.js';
import { createInstruments, type Instruments } from './instruments.js';
import { ProcessStep } from './process-step.js';
import { Producer } from './producer.js';
import type { Sdk } from './sdk.js';
import { serveWithSpan } from './serve-span.js';

/** The reasons that are counted. `parked` is left out: a message that waits behind a parked one has not failed. */
const REASONS = Object.keys({
  exhausted: true,
  'non-retryable': true,
  undecodable: true,
  invalid: true,
  refused: true,
  crashed: true,
  'max-deliveries': true,
  gap: true,
} satisfies Record<Exclude<DeadLetterReason, 'parked'>, true>);

/** @internal The transport's entry point to the spans and the counters. */
export class OpenTelemetry implements PublishTracer {
  private readonly instruments: Instruments;
  private readonly producer: Producer;
  private readonly steps = new Map<string, ProcessStep>();

  constructor(
    readonly sdk: Sdk,
    streams: readonly NewStream[],
  ) {
    this.instruments = createInstruments(sdk.meter);
    this.producer = new Producer(sdk, this.instruments, streams);
  }

  step(route: Route): Step {
    const { consumer } = route;
    const step = this.steps.get(consumer) ?? new ProcessStep(this.sdk, this.instruments, route);
    this.steps.set(consumer, step);
    // The counters start at 0. Prometheus sees no increase in a series that begins at 1, so an alert would miss the
    // first dead letter.
    this.sdk.guard({ consumer }, () => {
      const { retries, duplicates, deadLetters } = this.instruments;
      for (const counter of [retries, duplicates]) counter.add(0, ofConsumer(consumer));
      for (const reason of REASONS) deadLetters.add(0, { ...ofConsumer(consumer), [REASON]: reason });
    });
    return step;
  }

  inFlight(consumer: string): number {
    return this.steps.get(consumer)?.running ?? 0;
  }

  send(message: Outgoing, send: (message: Outgoing) => Promise<PublishResult>): Promise<PublishResult> {
    return this.producer.trace('send', message, send);
  }

  create(message: Outgoing, write: (message: Outgoing) => Promise<void>): Promise<void> {
    return this.producer.trace('create', message, write);
  }

  relay(message: Outgoing, send: () => Promise<PublishResult>): Promise<PublishResult> {
    return this.producer.trace('relay', message, send);
  }

  request(message: Outgoing, template: string | undefined, ask: (message: Outgoing) => Promise<void>): Promise<void> {
    return this.producer.trace('request', message, ask, template);
  }

  serve(pattern: string, request: CoreMessage, answer: () => Promise<number | undefined>): Promise<void> {
    return serveWithSpan(this.sdk, pattern, request, answer);
  }

  settled(consumer: string, outcome: Outcome): void {
    const { retries, duplicates } = this.instruments;
    const isRetry = outcome.kind === 'retry' && outcome.error !== undefined;
    if (!isRetry && !(outcome.kind === 'ack' && outcome.duplicate)) return;
    this.sdk.guard({ consumer }, () => (isRetry ? retries : duplicates).add(1, ofConsumer(consumer)));
  }

  deadLettered(consumer: string, reason: DeadLetterReason): void {
    // The reason is checked, because an interceptor in plain JavaScript can return any value.
    const attributes = { ...ofConsumer(consumer), [REASON]: REASONS.includes(reason) ? reason : OTHER };
    this.sdk.guard({ consumer }, () => this.instruments.deadLetters.add(1, attributes));
  }
}
