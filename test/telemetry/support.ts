import { type Attributes, context, metrics, propagation, trace } from '@opentelemetry/api';
import { AggregationTemporality, MeterProvider, MetricReader } from '@opentelemetry/sdk-metrics';
import {
  InMemorySpanExporter,
  NodeTracerProvider,
  type ReadableSpan,
  type SDKRegistrationConfig,
  SimpleSpanProcessor,
  type SpanProcessor,
} from '@opentelemetry/sdk-trace-node';
import { onCleanup } from '../support/cleanup';
import { until } from '../support/wait';

export const TRACE_ID = '0af7651916cd43dd8448eb211c80319c';
export const PARENT_ID = 'b7ad6b7169203331';
export const TRACEPARENT = `00-${TRACE_ID}-${PARENT_ID}-01`;
export const CONSUMER = 'messaging.consumer.group.name';

export const idOf = (span: ReadableSpan | undefined) => span!.spanContext().spanId;
export const traceOf = (span: ReadableSpan | undefined) => span!.spanContext().traceId;
export const parentOf = (span: ReadableSpan | undefined) => span!.parentSpanContext?.spanId;
export const activeId = () => trace.getActiveSpan()?.spanContext().spanId;

/** Registers the real SDK's tracer until the test ends. */
export function startTracing({ processor, ...config }: SDKRegistrationConfig & { processor?: SpanProcessor } = {}) {
  const exporter = new InMemorySpanExporter();
  new NodeTracerProvider({ spanProcessors: [processor ?? new SimpleSpanProcessor(exporter)] }).register(config);
  onCleanup(() => [trace, context, propagation].forEach((api) => api.disable()));
  const named = (name: string) => exporter.getFinishedSpans().filter((span) => span.name === name);
  return {
    all: () => exporter.getFinishedSpans(),
    named,
    ended: (name: string, count = 1) => until(() => (named(name).length >= count ? named(name) : undefined), 10_000),
    inSpan: <T>(name: string, work: () => Promise<T>) =>
      trace.getTracer('test').startActiveSpan(name, (span) => work().finally(() => span.end())),
  };
}

/** Returns only the gauges' values that were observed in this collection, where a cumulative reader repeats old ones. */
class FreshReader extends MetricReader {
  constructor() {
    super({
      aggregationTemporalitySelector: (type) =>
        type === 'OBSERVABLE_GAUGE' ? AggregationTemporality.DELTA : AggregationTemporality.CUMULATIVE,
    });
  }
  protected async onForceFlush() {}
  protected async onShutdown() {}
}

/** Registers the real SDK's meter until the test ends. */
export function startMetrics(reader: MetricReader = new FreshReader()) {
  const provider = new MeterProvider({ readers: [reader] });
  metrics.setGlobalMeterProvider(provider);
  onCleanup(() => {
    metrics.disable();
    return provider.shutdown();
  });
  const collect = async () => {
    const { resourceMetrics, errors } = await reader.collect();
    expect(errors).toEqual([]);
    const all = resourceMetrics.scopeMetrics.flatMap((scope) => scope.metrics);
    const points = (name: string): { attributes: Attributes; value: any }[] =>
      all.find(({ descriptor }) => descriptor.name === name)?.dataPoints ?? [];
    const value = (name: string, wanted: Attributes = {}) =>
      points(name).find(({ attributes }) => Object.keys(wanted).every((key) => attributes[key] === wanted[key]))?.value;
    return { points, value };
  };
  return {
    collect,
    reaches: (name: string, wanted: Attributes, expected: number) =>
      until(async () => (await collect()).value(name, wanted) === expected, 5000),
  };
}
