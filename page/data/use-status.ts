import type { Answer } from './api.js';
import { type Reading, useRead } from './use-read.js';

export function useStatus(service: string | undefined, interval: number): Reading<Answer<'status'>> {
  const { data, error } = useRead('status', service ? { service } : undefined, interval);
  return { data: data && withStagedRows(data), error };
}

/**
 * Counts each staged handler's rows into its lag and its oldest message. NATS has acked those messages, so without them
 * a handler with a large backlog would look idle.
 */
function withStagedRows(reading: Answer<'status'>): Answer<'status'> {
  const { status } = reading;
  // Old figures are a finding of their own.
  if (status.sqlIsStale) return reading;
  const consumers = status.consumers.map((handler) => {
    const staged = status.inbox?.consumers.find(({ consumer }) => consumer === handler.consumer);
    if (!staged) return handler;
    const [oldestAt = null] = [handler.oldestAt, staged.oldestAt].filter((time) => time !== null).sort();
    return { ...handler, lag: handler.lag + staged.backlog, oldestAt };
  });
  return { ...reading, status: { ...status, consumers } };
}
