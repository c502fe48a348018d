import { ApiCode, type Broker, failedWith, type NewStream } from '../../broker/broker.js';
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
 * Returns a function that picks the route for a request that arrived on `route`'s subscription. The narrowest pattern
 * wins. NATS delivers the request to one matching subscription in each queue group, so only the winner's group handles
 * it.
 */
export function chooserFor(
  route: RequestRoute,
  all: readonly RequestRoute[],
): (subject: string) => RequestRoute | undefined {
  const overlapping = all.filter(({ subject }) => overlaps(subject, route.subject));
  if (overlapping.length === 1) return () => route;
  overlapping.sort((a, b) => breadth(a).localeCompare(breadth(b)));
  return (subject) => {
    const winner = overlapping.find((candidate) => covers(candidate.subject, subject)) ?? route;
    return winner.queue === route.queue ? winner : undefined;
  };
}

function breadth({ subject }: Address): string {
  return subject
    .split('.')
    .map((token) => (token === '>' ? 2 : token === '*' ? 1 : 0))
    .join('');
}

/**
 * Refuses patterns that overlap a stream. The stream would answer with a publish ack, which most clients treat as the
 * reply.
 */
export async function refuseStoredSubjects(
  broker: Broker,
  clock: Clock,
  routes: readonly RequestRoute[],
): Promise<void> {
  const problems: string[] = [];
  for (const { label, subject } of routes) {
    const streams = await setUp(clock, `${label}: could not look for streams on ${subject}`, () =>
      ackingStreams(broker, subject),
    );
    problems.push(...overlapProblems(label, subject, streams));
  }
  refuseIfAny(problems);
}

/** Like `refuseStoredSubjects`, for the declared streams. It needs no server. */
export function refuseDeclaredSubjects(declared: readonly NewStream[], routes: readonly RequestRoute[]): void {
  refuseIfAny(
    routes.flatMap(({ label, subject }) => {
      const names = declared.filter((stream) => acks(stream, subject)).map(({ name }) => name);
      return overlapProblems(label, subject, names);
    }),
  );
}

function overlapProblems(label: string, subject: string, streams: readonly string[]): string[] {
  if (streams.length === 0) return [];
  return [
    `${label}: the pattern ${subject} overlaps the subjects of the stream ${streams.join(' and ')}, so callers would ` +
      "get its publish ack for a reply. Move the pattern to a subject that no stream holds, or narrow the stream's " +
      '`subjects`. If the method is for another transport, name that in @MessagePattern, or set `requests: false`.',
  ];
}

function acks({ no_ack: isSilent, subjects = [] }: Pick<NewStream, 'no_ack' | 'subjects'>, subject: string): boolean {
  return !isSilent && subjects.some((own) => overlaps(own, subject));
}

async function ackingStreams(broker: Broker, subject: string): Promise<string[]> {
  const names = await broker.streamsFor(subject).catch((error: unknown) => {
    // Requests also work on a server without JetStream.
    if (failedWith(error, 'no-responders', ApiCode.notEnabledForAccount)) return [];
    throw error;
  });
  const found: string[] = [];
  for (const name of names) {
    try {
      const config = (await broker.stream(name))?.config;
      if (config && acks(config, subject)) found.push(name);
    } catch (error) {
      if (!failedWith(error, 'denied')) throw error;
      found.push(name);
    }
  }
  return found;
}
