import type { LetterFilter } from '../lib/dashboard/protocol.js';

export type Parameters = Partial<Record<string, string>>;

/** Returns the address of a view. It is all in the hash, so that the server has one page, at any path. */
export function address(path: readonly string[], parameters: object = {}): string {
  const query = new URLSearchParams(Object.entries(parameters as Record<string, string>).filter(([, value]) => value));
  return `#/${path.map(encodeURIComponent).join('/')}${query.size > 0 ? `?${query}` : ''}`;
}

export const links = {
  services: () => address([]),
  trace: (subject?: string) => address(['trace'], { subject }),
  overview: (service: string) => address(['services', service]),
  handler: (service: string, consumer: string) => address(['services', service, 'handlers', consumer]),
  retries: (service: string, consumer?: string) => address(['services', service, 'retries'], { consumer }),
  letters: (service: string, filter?: LetterFilter) => address(['services', service, 'dead-letters'], filter),
  letter: (service: string, id: string) => address(['services', service, 'dead-letters', id]),
  schedules: (service: string) => address(['services', service, 'schedules']),
  outbox: (service: string) => address(['services', service, 'outbox']),
};
