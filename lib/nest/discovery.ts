import type { Type } from '@nestjs/common';
import { MetadataScanner, type ModulesContainer } from '@nestjs/core';
import { TRANSPORT_METADATA } from '@nestjs/microservices/constants.js';
import { handlerProblems } from '../options/handler-options.js';
import type { ModuleSettings } from '../options/module-options.js';
import { derivedConsumerName } from '../core/topology/names.js';
import type { CronJob } from '../features/cron/options.js';
import { messageOf } from '../util/error-text.js';
import { covers, filterProblem, SubjectPattern } from '../util/subject.js';
import { digest, show } from '../util/text.js';
import { resolveCron } from './cron-handlers.js';
import { type Declaration, type Declared, DECLARED, decoratorOf, TRANSPORT } from './handler.decorator.js';

/** A method with `@JetStreamHandler` on it. */
export interface HandlerMethod {
  readonly owner: Type;
  readonly name: string;
  readonly method: object;
  readonly declared: Declared;
}

/** One checked use of the decorator. */
export interface Handler extends HandlerMethod {
  readonly label: string;
  readonly declaration: Declaration;
  readonly pattern: SubjectPattern;
  readonly consumer: string;
  readonly cron?: CronJob | undefined;
}

const scanner = new MetadataScanner();

function methodsOf(owner: unknown): HandlerMethod[] {
  const prototype = typeof owner === 'function' ? (owner.prototype as Record<string, object> | undefined) : undefined;
  if (!prototype) return [];
  return scanner.getAllMethodNames(prototype).flatMap((name) => {
    const method = prototype[name]!;
    const declared = Reflect.getMetadata(DECLARED, method) as Declared | undefined;
    return declared ? [{ owner: owner as Type, name, method, declared }] : [];
  });
}

export function controllerMethods(modules: ModulesContainer): HandlerMethod[] {
  return [...modules.values()].flatMap(({ controllers }) =>
    [...controllers.values()].flatMap(({ metatype }) => methodsOf(metatype)),
  );
}

export function providerClasses(modules: ModulesContainer): Type[] {
  const providers = [...modules.values()].flatMap((module) => [...module.providers.values()]);
  const classes = new Set(
    providers.map(({ instance, metatype }): unknown =>
      instance ? (Object.getPrototypeOf(instance) as object | null)?.constructor : metatype,
    ),
  );
  return [...classes].filter((each): each is Type => typeof each === 'function');
}

/** Returns a problem for each handler on a provider, because Nest would silently ignore it. */
export function providerProblems(modules: ModulesContainer): string[] {
  const controllers = new Set<unknown>(controllerMethods(modules).map(({ owner }) => owner));
  return providerClasses(modules)
    .flatMap((owner) => (controllers.has(owner) ? [] : methodsOf(owner)))
    .map(
      ({ owner, name, declared }) =>
        `${owner.name}.${name}: ${decoratorOf(declared.declarations[0]!)} works on controllers only, but ${owner.name} is a provider. ` +
        "Mark it @Controller() and list it in its module's `controllers`.",
    );
}

/** Returns the valid handlers of one connection, and a problem for each mistake in the others. */
export function checkHandlers(
  methods: readonly HandlerMethod[],
  settings: ModuleSettings,
  connection: string | undefined,
  connections: readonly (string | undefined)[],
): { handlers: Handler[]; problems: string[] } {
  const problems: string[] = [];
  const byConsumer = new Map<string, Handler>();
  const shared = sharedFilters(methods, connection);
  for (const method of methods) {
    const label = `${method.owner.name}.${method.name}`;
    const refuse = (problem: string): unknown => problems.push(`${label}: ${problem}`);
    if (method.declared.overwritesPattern || Reflect.getMetadata(TRANSPORT_METADATA, method.method) !== TRANSPORT) {
      refuse(
        `${decoratorOf(method.declared.declarations[0]!)} cannot share a method with @EventPattern or @MessagePattern. Give each a method of its own.`,
      );
    }
    for (const written of method.declared.declarations) {
      const wanted = written.options?.connection;
      if (!connections.includes(wanted)) {
        refuse(
          `\`connection\` is ${show(wanted)}, but no JetStreamModule has that \`name\`. Register one, or correct it.`,
        );
      }
      if (wanted !== connection) continue;
      const resolved = written.cron ? resolveCron(written, settings) : { declaration: written, cron: undefined };
      if ('problems' in resolved) {
        resolved.problems.forEach(refuse);
        continue;
      }
      const { declaration, cron } = resolved;
      const { options } = declaration;
      const pattern = parseSubject(declaration, refuse);
      const optionProblems = handlerProblems(options, settings.defaults, pattern);
      optionProblems.forEach(refuse);
      if (!pattern || optionProblems.length > 0) continue;
      // Nest lets several methods have the same @EventPattern, so a hash of the method's name keeps their consumers
      // apart.
      const suffix = declaration.from && shared.has(pattern.filter) ? `-${digest(8, label)}` : '';
      const consumer = options.durable ?? derivedConsumerName(settings.service, pattern.filter) + suffix;
      const conflicting = byConsumer.get(consumer);
      if (conflicting) {
        const hint = conflicting.label === label ? ' If the controller is listed in two modules, list it in one.' : '';
        refuse(
          cron && conflicting.cron
            ? `${conflicting.label} also has the cron \`name\` ${show(cron.name)}. Give each schedule a name of its own.${hint}`
            : `it would share the consumer ${consumer} with ${conflicting.label}, and each would get only some of the messages. Give one a \`durable\` of its own.${hint}`,
        );
      } else byConsumer.set(consumer, { ...method, label, declaration, pattern, consumer, cron });
    }
  }
  return { handlers: [...byConsumer.values()], problems };
}

/** Returns the filters from which more than one handler would derive its consumer's name. */
function sharedFilters(methods: readonly HandlerMethod[], connection: string | undefined): Set<string> {
  const filters = methods
    .flatMap(({ declared }) => declared.declarations)
    .filter(({ cron, options }) => !cron && options?.connection === connection)
    .flatMap((each) => (each.options?.durable ? [] : (parseSubject(each, () => {})?.filter ?? [])));
  return new Set(filters.filter((filter, index) => filters.indexOf(filter) !== index));
}

/** The subject that Nest builds from an object pattern. Its braces are literal text, not parameters. */
class ObjectPattern extends SubjectPattern {
  constructor(
    override readonly filter: string,
    override readonly template = filter,
  ) {
    super('>');
    const problem = filterProblem(filter);
    if (problem) throw new TypeError(problem);
  }

  override matches(subject: string): boolean {
    return covers(this.filter, subject);
  }
}

function parseSubject({ subject, from }: Declaration, refuse: (problem: string) => void): SubjectPattern | undefined {
  try {
    return from === 'object pattern' ? new ObjectPattern(subject) : new SubjectPattern(subject);
  } catch (error) {
    refuse(`the subject ${show(subject)} is invalid: ${messageOf(error)}.`);
    return undefined;
  }
}
