import { counted, duration } from '../format.js';
import { links } from '../links.js';
import type { Handler, Status } from './history.js';

export type Tone = 'bad' | 'warn' | 'info' | 'good' | 'plain';

/** Something that an operator should look at. */
export interface Finding {
  tone: 'bad' | 'warn';
  /** A word or two, for a badge. */
  label: string;
  /** What it is about, and where to go for it. */
  about: string;
  href: string;
  text: string;
}

/** `status()` lists no more parked keys than this. */
const MAX_PARKED_KEYS = 1000;
/** With the default backoff, a message has had all of its attempts by then. */
const LONG_WAIT = 60_000;

export function nameOf({ consumer, handler }: Handler): string {
  return handler?.name ?? consumer;
}

/** Returns the handler's subject. A cron handler's is internal, so it has its schedule instead. */
export function subjectOf({ cron, handler, stream }: Handler): string {
  return cron?.expression ?? handler?.subject ?? stream;
}

/** Returns why even a message that is due does not run. */
export function whatHoldsBack({ paused, circuitBreaker }: Handler): string | undefined {
  if (paused) return 'The handler is paused';
  return circuitBreaker?.state === 'open' ? 'The circuit breaker is open' : undefined;
}

/** Returns what is wrong with a handler, the worst first. */
export function findingsOfHandler(service: string, handler: Handler, now: number): Finding[] {
  const { consumer, problems, circuitBreaker, ordered, paused, idle, pulled, unsettled, oldestAt, deadLetters } =
    handler;
  const found: Finding[] = [];
  const add = (tone: Finding['tone'], label: string, text: string, href = links.handler(service, consumer)): void => {
    found.push({ tone, label, text, href, about: nameOf(handler) });
  };
  for (const problem of problems) add('bad', 'Problem', problem);
  if (circuitBreaker?.state === 'open') {
    const { openWorkers, lastError } = circuitBreaker;
    add('bad', 'Breaker open', `The circuit breaker is open in ${counted(openWorkers, 'worker')}: ${lastError}`);
  }
  if (paused) add('warn', 'Paused', 'It gets no messages until it is resumed.');
  if ((idle || (!pulled && unsettled === 0)) && found.length === 0) {
    add('warn', 'Not pulling', 'No worker asks for messages. None is running, or a limit holds them back.');
  }
  const age = oldestAt ? now - Date.parse(oldestAt) : 0;
  if (age >= LONG_WAIT && found.length === 0) {
    add('warn', 'Long wait', `A message has been unfinished for ${duration(age)}. It retries, waits or still runs.`);
  }
  const parked = ordered?.parkedKeys.length ?? 0;
  if (parked > 0) {
    const keys = `${parked === MAX_PARKED_KEYS ? 'At least ' : ''}${counted(parked, 'parked key')}`;
    add('warn', 'Parked keys', `${keys}. A parked key's messages wait until it is freed.`);
  }
  if (deadLetters > 0) {
    const text = `${counted(deadLetters, 'dead letter')} to redrive or discard.`;
    add('warn', 'Dead letters', text, links.letters(service, { consumer }));
  }
  return found;
}

/** Returns what is wrong anywhere in a service, the worst first. */
export function findingsOfService(service: string, status: Status, now: number): Finding[] {
  const ofService = { about: service, href: links.overview(service) };
  const found = [
    ...status.problems.map((text): Finding => ({ ...ofService, tone: 'bad', label: 'Problem', text })),
    ...status.consumers.flatMap((handler) => findingsOfHandler(service, handler, now)),
    ...findingsOfFlows(service, status),
  ];
  const orphans = status.deadLetters - status.consumers.reduce((sum, { deadLetters }) => sum + deadLetters, 0);
  if (orphans > 0) {
    const text = `${counted(orphans, 'dead letter')} of handlers that no longer exist.`;
    found.push({ tone: 'warn', label: 'Dead letters', about: service, href: links.letters(service), text });
  }
  return found.sort((a, b) => Number(b.tone === 'bad') - Number(a.tone === 'bad'));
}

/** Returns why the figures from the database are not current. */
export function sqlTrouble({ sqlError }: Status): string {
  return sqlError
    ? `The database cannot be read: ${sqlError.replace(/\.?$/, '.')}`
    : 'No worker has reported on the database recently.';
}

function findingsOfFlows(service: string, status: Status): Finding[] {
  const found: Finding[] = [];
  const add = (tone: Finding['tone'], label: string, about: string, text: string): void => {
    found.push({ tone, label, about, text, href: links.outbox(service) });
  };
  for (const { stream, origin, problems, paused } of status.sources) {
    const about = `${stream} from ${origin}`;
    for (const problem of problems) add('bad', 'Problem', about, problem);
    if (paused) add('warn', 'Paused', about, 'Nothing is copied until it is resumed.');
  }
  const [failing] = status.outbox?.failing ?? [];
  if (failing) add('bad', 'Failing', 'Outbox', `A row is not published: ${failing.error}`);
  if (status.sqlIsStale) add(status.sqlError ? 'bad' : 'warn', 'Database', 'SQL backlogs', sqlTrouble(status));
  return found;
}
