import { JetStreamConfigurationError } from '../errors.js';
import type { Services } from './services.js';

export function readSubject(stream: string): string {
  return `$JS.API.STREAM.MSG.GET.${stream}`;
}

/** Otherwise these would show only when the first message fails, or is not acked. */
export async function checkPermissions({ broker }: Services, label: string, subjects: string[]): Promise<void> {
  const allowed = await Promise.all(subjects.map((subject) => broker.mayPublish(subject)));
  const denied = subjects.filter((_, index) => !allowed[index]).map((subject) => subject.replace(/(\.0)+$/, '.>'));
  if (denied.length === 0) return;
  throw new JetStreamConfigurationError(
    `${label}: the NATS user lacks the permission to publish to ${denied.join(' and ')}. ` +
      'Grant it; docs/options.md lists the permissions needed.',
  );
}
