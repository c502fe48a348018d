import type { StreamConfig } from '../../broker/broker.js';
import { covers, overlaps } from '../../util/subject.js';
import { sourcesOf } from './sources.js';

/** Returns false if no message that reaches the stream from now on can be stored under a subject that matches. */
export function canStore(config: StreamConfig, filter: string): boolean {
  const copied = sourcesOf(config).flatMap(({ subject_transforms: transforms, filter_subject: only }) =>
    transforms?.length ? transforms.map(({ src, dest }) => toFilter(dest || src || '>')) : only || '>',
  );
  const incoming = [...(config.subjects ?? []), ...copied].filter((subject) => overlaps(subject, filter));
  if (!config.subject_transform) return incoming.length > 0;
  const { src, dest } = config.subject_transform;
  const isTransformed = (subject: string): boolean => covers(src || '>', subject) || covers(src || '>', filter);
  return overlaps(toFilter(dest), filter) || !incoming.every(isTransformed);
}

/** Returns a filter for all subjects that a transform's destination can produce. */
function toFilter(destination: string): string {
  const tokens = destination.split('.').map((token) => {
    // These functions turn one token into several.
    if (/^{{\s*(split|slice)/i.test(token)) return '>';
    return /^({{|\$\d)/.test(token) ? '*' : token;
  });
  return tokens.slice(0, tokens.includes('>') ? tokens.indexOf('>') + 1 : undefined).join('.');
}
