import type { Route } from '../core/runtime/route.js';
import type { Contract } from '../features/contracts/contract.js';
import type { Ordering } from '../features/ordering/options.js';
import type { DescribedRequest } from '../nest/message-patterns.js';
import type { DescribedConnection } from '../nest/offline.js';
import type { MergedOptions } from '../options/handler-options.js';
import type { ModuleSettings } from '../options/module-options.js';
import { filterProblem, overlaps, type SubjectPattern } from '../util/subject.js';
import { show } from '../util/text.js';
import { channelId, type Subject } from './channels.js';
import { formatOf } from '../features/codecs/format.js';
import { textPart } from './ids.js';
import type { Format } from './messages.js';

/** One use of a subject by the service. Uses with the same id are one operation, with the messages of all. */
export interface Operation {
  readonly id: string;
  readonly subject: Subject;
  readonly contract: Contract | undefined;
  readonly formats: readonly Format[];
  readonly hasReply?: boolean;
  /** The operation's fields in the document, apart from its references. */
  readonly fields: Record<string, unknown>;
}

type HandlerRoute = Route<Partial<Omit<MergedOptions, 'ordered'>> & { ordered?: Omit<Ordering, 'key'> | undefined }>;

/** Lists what the service receives, sends and serves. */
export function operationsOf(
  { routes, settings, requests }: DescribedConnection,
  warn: (message: string) => void,
): Operation[] {
  return [
    ...routes.flatMap((route) => receiving(route, settings)),
    ...settings.sends.map((contract) => sending(contract, settings)),
    ...requests.flatMap((request) => serving(request, warn)),
  ];
}

/** A handler has one operation for each contract, on the contract's channel, where tools can match it with a sender. */
function receiving({ label, consumer, pattern, options }: HandlerRoute, settings: ModuleSettings): Operation[] {
  const format = formatOf(options.codec);
  const facts = {
    subject: pattern.template,
    stream: options.stream ?? declaredStreamOf(pattern, settings),
    // A broadcast handler has a temporary consumer in each instance.
    consumer: options.broadcast ? undefined : consumer,
    codec: format,
    ...(options.ordered && { [options.ordered.option]: orderingFacts(options.ordered, pattern) }),
    broadcast: options.broadcast || undefined,
    idempotency: options.idempotency && true,
    transactional: options.transactional || undefined,
  };
  return (options.messages ?? [undefined]).map((contract) => {
    const subject = contract?.pattern ?? pattern;
    const narrowed = subject.template === pattern.template ? [] : [channelId(subject)];
    return {
      id: ['receive', textPart(consumer), ...narrowed].join('.'),
      subject,
      contract,
      formats: [format],
      fields: { action: 'receive', title: label, 'x-jetstream': facts },
    };
  });
}

function sending(contract: Contract, settings: ModuleSettings): Operation {
  const { pattern } = contract;
  const format = formatOf(settings.codec);
  return {
    id: `send.${channelId(pattern)}`,
    subject: pattern,
    contract,
    formats: [format],
    fields: { action: 'send', 'x-jetstream': { stream: declaredStreamOf(pattern, settings), codec: format } },
  };
}

function serving(
  { label, subject: filter, contract, queue }: DescribedRequest,
  warn: (message: string) => void,
): Operation[] {
  const problem = filterProblem(filter);
  if (problem) {
    warn(`${label} is left out. Its pattern ${show(filter)} is not a valid NATS subject, because ${problem}.`);
    return [];
  }
  // Braces in a plain pattern are text, and not parameters.
  const subject = contract?.pattern ?? { template: filter, filter, positions: new Map<string, number>() };
  const fields = { action: 'receive', title: label, bindings: { nats: { queue, bindingVersion: '0.1.0' } } };
  return [
    { id: `serve.${channelId(subject)}`, subject, contract, formats: ['json', 'nestRequest'], hasReply: true, fields },
  ];
}

function orderingFacts({ keyTokens, partitions, versioned }: Omit<Ordering, 'key'>, pattern: SubjectPattern): object {
  const names = [...pattern.positions].filter(([, position]) => keyTokens.includes(position)).map(([name]) => name);
  return { key: names.length > 0 ? names : null, partitions, versioned: versioned && true };
}

/** Returns the name of the declared stream that holds the subject, if there is exactly one. */
function declaredStreamOf({ filter }: SubjectPattern, { streams }: ModuleSettings): string | undefined {
  const found = streams.filter(({ subjects = [] }) => subjects.some((subject) => overlaps(subject, filter)));
  return found.length === 1 ? found[0]!.name : undefined;
}
