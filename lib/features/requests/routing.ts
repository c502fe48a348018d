import { ApiCode, type Broker, failedWith } from '../../broker/broker.js';
import type { Address } from '../../broker/core.js';
import { refuseIfAny } from '../../core/errors.js';
import { setUp } from '../../core/topology/step.js';
import type { Clock } from '../../util/clock.js';
import { covers, overlaps } from '../../util/subject.js';
import type { Exchange } from './exchange.js';

/** One pattern of a `@MessagePattern` method. */
export interface RequestRoute extends Address {
  readonly label: string;
  readonly timeout: number;
  /** Resolves when the method has ended. */
  handle(exchange: Exchange): Promise<unknown>;
}

/**
 * Says which route a request is for, given the one whose subscription got it. The narrowest pattern wins. NATS gives
 * the request to any one matching subscription of each queue group, so only the winner's group acts on it.
 */
export function chooserFor(
  route: RequestRoute,
  all: readonly RequestRoute[],
): (subject: string) => RequestRoute | undefined {
  const rivals = all.filter(({ subject }) => overlaps(subject, route.subject));
  if (rivals.length === 1) return () => route;
  rivals.sort((a, b) => breadth(a).localeCompare(breadth(b)));
  return (subject) => {
    const winner = rivals.find((rival) => covers(rival.subject, subject)) ?? route;
    return winner.queue === route.queue ? winner : undefined;
  };
}

function breadth({ subject }: Address): string {
  return subject
    .split('.')
    .map((token) => (token === '>' ? 2 : token === '*' ? 1 : 0))
    .join('');
}

/** A stream answers a request on its subjects with a publish ack, which most clients take for the reply. */
export async function refuseStoredSubjects(
  broker: Broker,
  clock: Clock,
  routes: readonly RequestRoute[],
): Promise<void> {
  const problems: string[] = [];
  for (const { label, subject } of routes) {
    const streams = await setUp(clock, `${label}: could not look for streams on ${subject}`, () =>
      acking(broker, subject),
    );
    if (streams.length === 0) continue;
    problems.push(
      `${label}: the pattern ${subject} overlaps the subjects of the stream ${streams.join(' and ')}, so callers would ` +
        "get its publish ack for a reply. Move the pattern to a subject that no stream holds, or narrow the stream's " +
        '`subjects`. If the method is for another transport, name that in @MessagePattern, or set `requests: false`.',
    );
  }
  refuseIfAny(problems);
}

async function acking(broker: Broker, subject: string): Promise<string[]> {
  const names = await broker.streamsFor(subject).catch((error: unknown) => {
    // Requests need no JetStream.
    if (failedWith(error, 'no-responders', ApiCode.notEnabledForAccount)) return [];
    throw error;
  });
  const found: string[] = [];
  for (const name of names) {
    try {
      const config = (await broker.stream(name))?.config;
      if (config && !config.no_ack && config.subjects.some((own) => overlaps(own, subject))) found.push(name);
    } catch (error) {
      if (!failedWith(error, 'denied')) throw error;
      found.push(name);
    }
  }
  return found;
}
