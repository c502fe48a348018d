import type { Counter, Histogram, Meter } from '@opentelemetry/api';

/** The histogram boundaries of the semantic conventions. The SDK's defaults are meant for milliseconds. */
const SECONDS = [0.005, 0.01, 0.025, 0.05, 0.075, 0.1, 0.25, 0.5, 0.75, 1, 2.5, 5, 7.5, 10];

/** @internal */
export type Instruments = Record<'sent' | 'consumed' | 'retries' | 'deadLetters' | 'duplicates', Counter> &
  Record<'operationDuration' | 'processDuration', Histogram>;

/** @internal */
export function createInstruments(meter: Meter): Instruments {
  const counter = (name: string, description: string): Counter =>
    meter.createCounter(name, { description, unit: '{message}' });
  const duration = (name: string, description: string): Histogram =>
    meter.createHistogram(name, { description, unit: 's', advice: { explicitBucketBoundaries: SECONDS } });
  return {
    sent: counter('messaging.client.sent.messages', 'Messages that the publisher tried to send'),
    consumed: counter('messaging.client.consumed.messages', 'Attempts that handlers began'),
    operationDuration: duration('messaging.client.operation.duration', 'How long a publish took'),
    processDuration: duration('messaging.process.duration', 'How long an attempt took'),
    retries: counter('nest_jetstream.retries', 'Failed attempts that are followed by another'),
    deadLetters: counter('nest_jetstream.dead_letters', 'Messages that became dead letters'),
    duplicates: counter('nest_jetstream.duplicates', 'Messages skipped because their work was done before'),
  };
}
