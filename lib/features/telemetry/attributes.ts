import type { Attributes } from '@opentelemetry/api';

const TEMPLATE = 'messaging.destination.template';
export const ERROR_TYPE = 'error.type';
export const OUTCOME = 'nest_jetstream.outcome';
export const REASON = 'nest_jetstream.dead_letter.reason';
export const STREAM = 'nest_jetstream.stream';
export const SEQUENCE = 'nest_jetstream.sequence';
/** The value that OpenTelemetry's semantic conventions use for anything that has no name of its own. */
export const OTHER = '_OTHER';
export const SYSTEM = { 'messaging.system': 'nats' };

const MAX_ERROR_TYPES = 64;
const MAX_ERROR_TYPE_LENGTH = 100;

/** @internal */
export function ofConsumer(consumer: string): Attributes {
  return { ...SYSTEM, 'messaging.consumer.group.name': consumer };
}

/** @internal */
export function ofOperation(name: string, type: 'create' | 'send' | 'process', template?: string): Attributes {
  return {
    ...SYSTEM,
    'messaging.operation.name': name,
    'messaging.operation.type': type,
    ...(template !== undefined && { [TEMPLATE]: template }),
  };
}

/** @internal These attributes differ for each message, so they are for spans and never for metrics. */
export function ofMessage({ subject, id, data }: { subject: string; id: string; data: Uint8Array }): Attributes {
  return {
    'messaging.destination.name': subject,
    'messaging.message.id': id,
    'messaging.message.body.size': data.length,
  };
}

/** Names errors for `error.type`. An error's name can hold anything, so the number of distinct names is limited. */
export class ErrorTypes {
  private readonly seen = new Set<string>();

  of(error: Error): string {
    // A subclass that sets no name inherits 'Error'.
    const name: unknown = error.name === 'Error' ? error.constructor.name : error.name;
    if (typeof name !== 'string' || name === '' || name.length > MAX_ERROR_TYPE_LENGTH) return OTHER;
    if (this.seen.size < MAX_ERROR_TYPES) this.seen.add(name);
    return this.seen.has(name) ? name : OTHER;
  }
}
