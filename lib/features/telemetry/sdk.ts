import type { Attributes, Context, Meter, Span, Tracer } from '@opentelemetry/api';
import type { JetStreamErrorInfo } from '../../core/logging/hooks.js';
import type { Notifier } from '../../core/logging/notifier.js';
import { messageOf } from '../../util/error-text.js';
import type { Api } from './api.js';
import { ERROR_TYPE } from './attributes.js';

const SCOPE = 'nest-jetstream';

export type About = Omit<JetStreamErrorInfo, 'source'>;

/** Calls into the application's SDK, which may throw. If it does, reports the error and returns `undefined`. */
export function guard<T>(notifier: Notifier, about: About, call: () => T): T | undefined {
  try {
    return call();
  } catch (cause) {
    const error = new Error(`OpenTelemetry failed: ${messageOf(cause)}`, { cause });
    notifier.report(error, { source: 'hook', ...about });
    return undefined;
  }
}

/** @internal The tracer and the meter of the providers that the application has registered so far. */
export class Sdk {
  readonly tracer: Tracer;
  readonly meter: Meter;

  constructor(
    readonly api: Api,
    private readonly notifier: Notifier,
  ) {
    this.tracer = api.trace.getTracer(SCOPE);
    this.meter = api.metrics.getMeter(SCOPE);
  }

  /** True if a provider is registered. Without one, the API returns its own no-op objects. */
  get isRegistered(): boolean {
    return !(this.tracer instanceof this.api.ProxyTracer) || this.meter !== this.api.createNoopMeter();
  }

  guard<T>(about: About, call: () => T): T | undefined {
    return guard(this.notifier, about, call);
  }

  /**
   * Starts a span, and returns it with the context that has it. If the SDK fails, there is no span, and the context is
   * the parent.
   */
  start(
    about: About,
    findParent: () => Context,
    begin: (parent: Context) => Span,
  ): { span: Span | undefined; context: Context } {
    const parent = this.guard(about, findParent) ?? this.api.ROOT_CONTEXT;
    const span = this.guard(about, () => begin(parent));
    return { span, context: (span && this.guard(about, () => this.api.trace.setSpan(parent, span))) ?? parent };
  }

  /** Runs the work in that context, exactly once, whatever the context manager does. */
  within<T>(about: About, context: Context, work: () => Promise<T>): Promise<T> {
    let running: Promise<T> | undefined;
    const runOnce = (): void => {
      running ??= new Promise((resolve) => resolve(work()));
    };
    this.guard(about, () => this.api.context.with(context, runOnce));
    runOnce();
    return running!;
  }

  /** Ends the span. The error's message is left out, because it often quotes the payload. */
  end(about: About, span: Span | undefined, attributes: Attributes): void {
    this.guard(about, () => {
      span?.setAttributes(attributes);
      if (ERROR_TYPE in attributes) span?.setStatus({ code: this.api.SpanStatusCode.ERROR });
      span?.end();
    });
  }
}
