import type { ModulesContainer } from '@nestjs/core';
import { type MessageHandler, NatsContext } from '@nestjs/microservices';
import { markReceived } from '../broker/headers.js';
import { InvalidPayload } from '../core/errors.js';
import { Contract } from '../features/contracts/contract.js';
import { loadValidatorOf, validate } from '../features/contracts/validation.js';
import type { PublishingContext } from '../features/publishing/context.js';
import { methodFields, type PatternSettings } from '../features/requests/options.js';
import type { Exchange } from '../features/requests/exchange.js';
import type { RequestRoute } from '../features/requests/routing.js';
import type { ToSubject } from '../features/requests/wire.js';
import type { ModuleSettings } from '../options/module-options.js';
import { type Duration, toMillis } from '../util/duration.js';
import { filterProblem } from '../util/subject.js';
import { show } from '../util/text.js';
import { type PlainMethod, plainMethods } from './plain-patterns.js';

/** The parts of the server that `@MessagePattern` methods use. */
export interface RequestHost {
  readonly toSubject: ToSubject;
  readonly publishing: Pick<PublishingContext, 'propagation' | 'tracer'>;
  pipelineOf(subject: string): MessageHandler;
  /** Runs the work between Nest's instrumentation hooks. */
  instrument(context: NatsContext, work: () => Promise<void>): Promise<void>;
}

const HANDLER_ONLY = [
  'batch',
  'broadcast',
  'circuitBreaker',
  'codec',
  'concurrency',
  'connection',
  'group',
  'idempotency',
  'ordered',
  'rateLimit',
  'retry',
  'transactional',
];
const OR_ELSEWHERE = 'If the method is for another transport, name that in @MessagePattern, or set `requests: false`.';

/** One pattern of a `@MessagePattern` method, as it was written. */
export interface DescribedRequest {
  readonly label: string;
  readonly subject: string;
  readonly contract: Contract | undefined;
  readonly queue: string;
}

/** Returns the patterns of the `@MessagePattern` methods, if the settings let this transport serve them. */
export function describeRequests(
  modules: ModulesContainer,
  { consume, requests }: ModuleSettings,
  toSubject: ToSubject,
): DescribedRequest[] {
  if (!consume || !requests.isServed) return [];
  return plainMethods(modules, 'MESSAGE').flatMap(({ owner, name, patterns, extras }) =>
    patterns.map((pattern) => ({
      label: `${owner.name}.${name}`,
      subject: toSubject(pattern),
      contract: pattern instanceof Contract ? pattern : undefined,
      queue: typeof extras.queue === 'string' ? extras.queue : requests.queue,
    })),
  );
}

export function requestSubjects(modules: ModulesContainer, settings: ModuleSettings, toSubject: ToSubject): string[] {
  return describeRequests(modules, settings, toSubject).map(({ subject }) => subject);
}

/** Returns the valid routes, and a problem for each mistake in the others. */
export function checkMessagePatterns(
  methods: readonly PlainMethod[],
  settings: PatternSettings['requests'],
  host: RequestHost,
): { routes: RequestRoute[]; problems: string[] } {
  const problems: string[] = [];
  const routes = new Map<string, RequestRoute>();
  for (const { owner, name, patterns, extras } of methods) {
    const label = `${owner.name}.${name}`;
    const { queue = settings.queue, timeout = settings.timeout } = extras as { queue?: string; timeout?: Duration };
    const own = [...methodFields.queue(queue, 'queue'), ...methodFields.timeout(timeout, 'timeout')];
    // Only these options are refused, because any other key may belong to another transport.
    for (const option of HANDLER_ONLY.filter((each) => each in extras)) {
      own.push(`\`${option}\` has no effect on a request. Remove it, or use @JetStreamHandler.`);
    }
    const bySubject = new Map(patterns.map((pattern) => [host.toSubject(pattern), pattern]));
    for (const [subject, pattern] of own.length > 0 ? [] : bySubject) {
      const problem = filterProblem(subject);
      const conflicting = routes.get(subject);
      if (problem)
        own.push(`the pattern ${show(subject)} is not a valid NATS subject, because ${problem}. ${OR_ELSEWHERE}`);
      else if (conflicting)
        own.push(`${conflicting.label} has the pattern ${subject} too, and only one can reply. Remove one.`);
      else {
        const handle = handlerFor(subject, pattern instanceof Contract ? pattern : undefined, host);
        routes.set(subject, { label, subject, queue, timeout: toMillis(timeout), handle });
      }
    }
    problems.push(...own.map((problem) => `${label}: ${problem}`));
  }
  return { routes: [...routes.values()], problems };
}

function handlerFor(pattern: string, contract: Contract | undefined, host: RequestHost): RequestRoute['handle'] {
  if (contract) loadValidatorOf(contract.schema);
  const answer = (exchange: Exchange): Promise<void> => {
    const { subject, headers } = exchange.message;
    const context = new NatsContext([subject, headers && markReceived(headers)]);
    return host.instrument(context, async () => {
      let { payload } = exchange.request;
      try {
        if (contract) payload = await validate(contract, payload);
      } catch (error) {
        if (error instanceof InvalidPayload) return exchange.refuse(400, error.message);
        throw error;
      }
      const replying = exchange.answer(await host.pipelineOf(pattern)(payload, context));
      if (replying) await replying;
    });
  };
  return (exchange) => {
    const { propagation, tracer } = host.publishing;
    const run = (): Promise<void> => propagation.during(exchange.message.headers, () => answer(exchange));
    if (!tracer) return run();
    return tracer.serve(contract?.template ?? pattern, exchange.message, () => run().then(() => exchange.errorCode));
  };
}
