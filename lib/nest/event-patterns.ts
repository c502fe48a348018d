// `@EventPattern` has run long before the module's options are known. So its methods are wrapped when an application
// that opted in is made, as `@JetStreamHandler` would have wrapped them, and put back when the last such one closes.
import type { Type } from '@nestjs/common';
import type { ModulesContainer } from '@nestjs/core';
import { PATTERN_EXTRAS_METADATA, TRANSPORT_METADATA } from '@nestjs/microservices/constants.js';
import type { ToSubject } from '../features/requests/wire.js';
import { markHandler } from './binding.js';
import type { HandlerMethod } from './discovery.js';
import { type Declared, DECLARED, TRANSPORT, wrapMethod } from './handler.decorator.js';
import { originals, type PlainMethod, plainMethods } from './plain-patterns.js';

interface Adoption {
  readonly handler: HandlerMethod;
  readonly restore: () => void;
  applications: number;
}

const adoptions = new WeakMap<Type, Map<string, Adoption>>();

/** Makes the plain `@EventPattern` methods this transport's own, until `release` is called. */
export function adoptEventPatterns(
  modules: ModulesContainer,
  toSubject: ToSubject,
): { methods: HandlerMethod[]; release: () => void } {
  const own = plainMethods(modules, 'EVENT').map((plain) => {
    const ofOwner = adoptions.get(plain.owner) ?? new Map<string, Adoption>();
    const adoption = ofOwner.get(plain.name) ?? adopt(plain, toSubject);
    adoptions.set(plain.owner, ofOwner.set(plain.name, adoption));
    adoption.applications++;
    return adoption;
  });
  const release = (): void => {
    for (const adoption of own) if (--adoption.applications === 0) adoption.restore();
  };
  return { methods: own.map(({ handler }) => handler), release };
}

function adopt({ owner, name, method, patterns, extras }: PlainMethod, toSubject: ToSubject): Adoption {
  // Nest's NATS transport reads `queue`. Here the consumer is the group.
  const options = Object.fromEntries(Object.entries(extras).filter(([key]) => key !== 'queue'));
  const declared: Declared = {
    declarations: patterns.map((pattern) => ({
      subject: toSubject(pattern),
      options,
      from: typeof pattern === 'string' ? 'string pattern' : 'object pattern',
    })),
    overwritesPattern: false,
  };
  const watched = wrapMethod(method, declared);
  Reflect.defineMetadata(TRANSPORT_METADATA, TRANSPORT, watched);
  Reflect.defineMetadata(PATTERN_EXTRAS_METADATA, { ...extras, [DECLARED]: declared }, watched);
  originals.set(watched, method);

  const prototype = owner.prototype as Record<string, unknown>;
  const before = Object.getOwnPropertyDescriptor(prototype, name);
  Object.defineProperty(prototype, name, { value: watched, configurable: true, writable: true });
  const restore = (): void => {
    adoptions.get(owner)!.delete(name);
    markHandler(prototype, name, undefined);
    if (before) Object.defineProperty(prototype, name, before);
    else delete prototype[name];
  };
  return { handler: { owner, name, method: watched, declared }, restore, applications: 0 };
}
