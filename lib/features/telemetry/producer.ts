import { performance } from 'node:perf_hooks';
import type { Attributes, Context } from '@opentelemetry/api';
import type { NewStream } from '../../broker/broker.js';
import type { Outgoing } from '../publishing/outgoing.js';
import { PublishError, type PublishResult } from '../publishing/publish-error.js';
import { RequestError } from '../requests/request-error.js';
import { toError } from '../../util/error-text.js';
import { covers } from '../../util/subject.js';
import { ERROR_TYPE, ErrorTypes, ofMessage, ofOperation, SEQUENCE, STREAM } from './attributes.js';
import type { Instruments } from './instruments.js';
import { extract, inject } from './propagation.js';
import type { About, Sdk } from './sdk.js';

/** The ways in which a message leaves, each with its span. */
const WAYS = {
  send: { operation: 'publish', type: 'send', kind: 'PRODUCER', isMeasured: true },
  create: { operation: 'create', type: 'create', kind: 'PRODUCER', isMeasured: true },
  // The conventions give the kind Producer only to the span whose context is in the message.
  relay: { operation: 'publish', type: 'send', kind: 'CLIENT', isMeasured: false },
  request: { operation: 'request', type: 'send', kind: 'CLIENT', isMeasured: false },
} as const;

/** @internal Creates a span for each outgoing message, puts its context in the headers, and measures the publish. */
export class Producer {
  /**
   * The declared streams' subjects. The one that covers a message's subject is used in its place, because subjects
   * contain ids.
   */
  private readonly templates: readonly string[];
  private readonly errorTypes = new ErrorTypes();

  constructor(
    private readonly sdk: Sdk,
    private readonly instruments: Instruments,
    streams: readonly NewStream[],
  ) {
    this.templates = streams.flatMap(({ subjects }) => subjects ?? []);
  }

  /**
   * Runs the work with a span. The span is not made active, because the work may start the connection or a shared
   * timer, which would keep that context permanently.
   */
  async trace<Result extends PublishResult | void>(
    way: keyof typeof WAYS,
    message: Outgoing,
    work: (message: Outgoing) => Promise<Result>,
    template = way === 'request' ? undefined : this.templates.find((filter) => covers(filter, message.subject)),
  ): Promise<Result> {
    const { sdk, instruments } = this;
    const { api } = sdk;
    const about: About = { subject: message.subject };
    const { operation, type, kind, isMeasured } = WAYS[way];
    const name = template === undefined ? operation : `${operation} ${template}`;
    const attributes = ofOperation(operation, type, template);
    const options = { kind: api.SpanKind[kind], attributes: { ...attributes, ...ofMessage(message) } };
    // The relay's active context belongs to whatever woke it, and its row's headers already have the message's context.
    const isRelay = way === 'relay';
    const findParent = (): Context =>
      isRelay ? extract(api, api.ROOT_CONTEXT, message.headers) : this.parentOf(message);
    const { span, context } = sdk.start(about, findParent, (parent) => sdk.tracer.startSpan(name, options, parent));
    const traced = isRelay ? message : (sdk.guard(about, () => inject(api, context, message)) ?? message);

    const startedAt = performance.now();
    let failure: Attributes | undefined;
    let stored: Attributes | undefined;
    try {
      const result = await work(traced);
      if (result) stored = ofResult(result);
      return result;
    } catch (error) {
      failure = sdk.guard(about, () => ({ [ERROR_TYPE]: this.errorTypeOf(error) }));
      throw error;
    } finally {
      const seconds = (performance.now() - startedAt) / 1000;
      sdk.end(about, span, { ...stored, ...failure });
      if (isMeasured) {
        sdk.guard(about, () => {
          const measured = { ...attributes, ...failure };
          instruments.operationDuration.record(seconds, measured, context);
          if (type === 'send') instruments.sent.add(1, measured, context);
        });
      }
    }
  }

  /** Returns the active context if it has a span. Otherwise only the caller's headers can name the message's trace. */
  private parentOf({ headers }: Outgoing): Context {
    const { api } = this.sdk;
    const active = api.context.active();
    return api.trace.getSpan(active) ? active : extract(api, active, headers);
  }

  private errorTypeOf(error: unknown): string {
    return error instanceof PublishError || error instanceof RequestError
      ? error.code
      : this.errorTypes.of(toError(error));
  }
}

function ofResult({ stream, sequence, duplicate }: PublishResult): Attributes {
  return { [STREAM]: stream, [SEQUENCE]: sequence, 'nest_jetstream.duplicate': duplicate };
}
