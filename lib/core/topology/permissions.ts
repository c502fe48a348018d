import { grantsFor } from '../../broker/address.js';
import type { Broker } from '../../broker/broker.js';
import { JetStreamConfigurationError } from '../errors.js';

export function readSubject(stream: string): string {
  return `$JS.API.STREAM.MSG.GET.${stream}`;
}

export function deleteSubject(stream: string): string {
  return `$JS.API.STREAM.MSG.DELETE.${stream}`;
}

/** Returns the subjects on which a worker pulls from a consumer, and acks. The ack stands for both of its forms. */
export function pullSubjects(stream: string, consumer: string): string[] {
  return [`$JS.API.CONSUMER.MSG.NEXT.${stream}.${consumer}`, `$JS.ACK.${stream}.${consumer}.0.0.0.0.0`];
}

/** Refuses to start without these permissions. Otherwise a missing one would show only at the first ack or failure. */
export async function checkPermissions(broker: Broker, label: string, subjects: readonly string[]): Promise<void> {
  const allowed = await Promise.all(subjects.map((subject) => broker.mayPublish(subject)));
  const denied = subjects.filter((_, index) => !allowed[index]).map((subject) => describeGrant(broker, subject));
  if (denied.length === 0) return;
  throw new JetStreamConfigurationError(
    `${label}: the NATS user lacks the permission to publish to ${denied.join(' and ')}. ` +
      'Grant it; `nest-jetstream manifest --format permissions` prints all that are needed.',
  );
}

function describeGrant({ address }: Broker, subject: string): string {
  const [grant, other] = grantsFor(subject.replace(/(\.0)+$/, '.>'), address);
  if (!other) return grant!;
  return `${grant} (${other} ${subject.startsWith('$JS.ACK.') ? 'with v2 ack subjects' : "on the domain's own servers"})`;
}
