import { performance } from 'node:perf_hooks';
import type { Attributes, Context, Span } from '@opentelemetry/api';
import type { Outcome } from '../../core/delivery/delivery.js';
import type { HeldMessage } from '../../core/delivery/held-message.js';
import type { Step } from '../../core/delivery/pipeline.js';
import type { Route } from '../../core/runtime/route.js';
import { toError } from '../../util/error-text.js';
import {
  ERROR_TYPE,
  ErrorTypes,
  ofConsumer,
  ofMessage,
  ofOperation,
  OUTCOME,
  REASON,
  SEQUENCE,
  STREAM,
} from './attributes.js';
import type { Instruments } from './instruments.js';
import { extract } from './propagation.js';
import type { About, Sdk } from './sdk.js';

/** @internal Creates a span for each attempt of one handler, and records the attempt's metrics. */
export class ProcessStep implements Step {
  /** How many attempts are running. */
  running = 0;
  private readonly name: string;
  private readonly attributes: Attributes;
  private readonly errorTypes = new ErrorTypes();

  constructor(
    private readonly sdk: Sdk,
    private readonly instruments: Instruments,
    { consumer, pattern }: Route,
  ) {
    this.name = `process ${pattern.template}`;
    this.attributes = { ...ofOperation('process', 'process', pattern.template), ...ofConsumer(consumer) };
  }

  async intercept(held: HeldMessage, next: () => Promise<Outcome>): Promise<Outcome> {
    const { sdk, instruments } = this;
    const { api } = sdk;
    const about: About = { consumer: held.consumer, subject: held.subject, sequence: held.sequence };
    // The active context is never the parent, as it belongs to whatever freed the slot or opened the connection.
    const findParent = (): Context => extract(api, api.ROOT_CONTEXT, held.headers);
    const { span, context } = sdk.start(about, findParent, (parent) => this.startSpan(held, parent));
    sdk.guard(about, () => instruments.consumed.add(1, this.attributes, context));
    const startedAt = performance.now();
    const finish = (outcome: Outcome): void => {
      const seconds = (performance.now() - startedAt) / 1000;
      const result = sdk.guard(about, () => this.resultOf(outcome));
      sdk.end(about, span, { ...result, ...(outcome.kind === 'terminate' && { [REASON]: outcome.reason }) });
      sdk.guard(about, () => instruments.processDuration.record(seconds, { ...this.attributes, ...result }, context));
    };

    this.running++;
    try {
      const outcome = await sdk.within(about, context, next);
      finish(outcome);
      return outcome;
    } catch (error) {
      // The consumer retries a message whose pipeline failed.
      finish({ kind: 'retry', delay: 0, error: toError(error) });
      throw error;
    } finally {
      this.running--;
    }
  }

  private startSpan(held: HeldMessage, parent: Context): Span {
    const attributes: Attributes = {
      ...this.attributes,
      ...ofMessage(held),
      ...(held.ordering && { 'messaging.destination.partition.id': String(held.ordering.partition) }),
      [STREAM]: held.stream,
      [SEQUENCE]: held.sequence,
      'nest_jetstream.attempt': held.attempt,
    };
    return this.sdk.tracer.startSpan(this.name, { kind: this.sdk.api.SpanKind.CONSUMER, attributes }, parent);
  }

  private resultOf(outcome: Outcome): Attributes {
    if (outcome.kind === 'ack') return { [OUTCOME]: outcome.duplicate ? 'duplicate' : 'ack' };
    if (!outcome.error) return { [OUTCOME]: 'hand-back' };
    return { [OUTCOME]: outcome.kind, [ERROR_TYPE]: this.errorTypes.of(outcome.error) };
  }
}
