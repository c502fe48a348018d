import type { StreamSource, SubjectTransformConfig } from '@nats-io/jetstream';
import { BrokerError } from '../../broker/broker.js';
import { partitionOf } from '../../util/partition.js';
import { covers } from '../../util/subject.js';

const FUNCTION = /\{\{\s*(\w+)\s*\(([^)]*)\)\s*\}\}|\$(\d+)/g;

/** Refuses the server's mapping functions that are not modelled here. */
export function checkTransform({ dest }: SubjectTransformConfig): void {
  for (const [, name = 'wildcard'] of dest.matchAll(FUNCTION)) {
    if (!/^(wildcard|partition)$/i.test(name)) {
      throw new BrokerError('refused', `the test harness does not model the subject mapping ${name}()`);
    }
  }
}

/** Returns the transformed subject, or `undefined` if the transform does not apply to it. */
export function transform({ src, dest }: SubjectTransformConfig, subject: string): string | undefined {
  const filter = src || '>';
  if (!covers(filter, subject)) return undefined;
  if (!dest) return subject;
  const pattern = filter.split('.');
  const tokens = subject.split('.');
  const wildcards = tokens.filter((_, index) => pattern[index] === '*');
  const apply = (_: string, name: string | undefined, list: string | undefined, position: string): string => {
    const [first, ...rest] = (list ?? position).split(',').map(Number);
    if (name?.toLowerCase() !== 'partition') return wildcards[first! - 1]!;
    return String(partitionOf(rest.map((index) => wildcards[index - 1]).join(''), first!));
  };
  return dest
    .split('.')
    .map((token) => (token === '>' ? tokens.slice(pattern.length - 1).join('.') : token.replace(FUNCTION, apply)))
    .join('.');
}

/** Returns the subject under which a source or a mirror stores a message, or `undefined` if it skips the message. */
export function sourcedSubject(source: StreamSource, subject: string): string | undefined {
  const transforms = source.subject_transforms ?? [{ src: source.filter_subject, dest: '' }];
  return transforms.map((each) => transform(each, subject)).find((result) => result !== undefined);
}
