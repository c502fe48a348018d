import type { SubjectPattern } from '../util/subject.js';
import { ownPart, parameterPart, textPart } from './ids.js';

/** A subject as handlers, contracts and requests have it. */
export type Subject = Pick<SubjectPattern, 'template' | 'filter' | 'positions'>;

/** In an address, AsyncAPI reads these characters as a parameter, a query or a fragment. It has no way to escape them. */
const RESERVED = /[{}?#]/;

export function channelId(subject: Subject): string {
  const parts = tokensOf(subject).map(({ token, name }) => {
    if (name !== undefined) return parameterPart(name);
    if (token === '*') return ownPart('any');
    return token === '>' ? ownPart('all') : textPart(token);
  });
  return parts.join('.');
}

/** Returns the subject's channel, without its messages. AsyncAPI has no wildcards, so each one becomes a parameter. */
export function toChannel(subject: Subject): Record<string, unknown> {
  const { template, filter, positions } = subject;
  const facts = { title: template, 'x-jetstream': { subject: filter } };
  if (RESERVED.test(filter)) return { address: null, ...facts };

  const parameters = new Map<string, { description: string }>();
  const address = tokensOf(subject).map(({ token, name }, position) => {
    if (token !== '*' && token !== '>') return token;
    // AsyncAPI does not allow `$` in a parameter's name.
    let key = name?.replaceAll('$', '_') ?? (token === '>' ? 'rest' : `token${position + 1}`);
    while (key !== name && (positions.has(key) || parameters.has(key))) key += '_';
    parameters.set(key, { description: token === '>' ? 'One or more tokens, with dots between them.' : 'One token.' });
    return `{${key}}`;
  });
  return {
    address: address.join('.'),
    ...(parameters.size > 0 && { parameters: Object.fromEntries(parameters) }),
    ...facts,
  };
}

function tokensOf({ filter, positions }: Subject): { token: string; name: string | undefined }[] {
  const names = new Map(Array.from(positions, ([name, position]) => [position, name]));
  return filter.split('.').map((token, position) => ({ token, name: names.get(position) }));
}
