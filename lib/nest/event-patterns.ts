// `@EventPattern` runs long before the module's options are known. So its methods are wrapped later, in the same way as
// by `@JetStreamHandler`, when an application with `eventPatterns` is created. They are restored when the last such
// application closes.
import type { Type } from '@nestjs/common';
import type { ModulesContainer } from '@nestjs/core';
import { PATTERN_EXTRAS_METADATA, TRANSPORT_METADATA } from '@nestjs/microservices/constants.js';
import { Contract } from '../features/contracts/contract.js';
import type { ToSubject } from '../features/requests/wire.js';
import { recordHandler } from './binding.js';
import type { HandlerMethod } from './discovery.js';
import { type Declared, DECLARED, toDeclaration, TRANSPORT, wrapMethod } from './handler.decorator.js';
import { originals, type PlainMethod, plainMethods } from './plain-patterns.js';

interface Adoption {
  readonly handler: HandlerMethod;
  readonly restore: () => void;
  applications: number;
}

const adoptions = new WeakMap<Type, Map<string, Adoption>>();

/** Turns the plain `@EventPattern` methods into handlers of this transport, until `release` is called. */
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

/** Returns the handlers that the plain `@EventPattern` methods would be, and changes no method. */
export function eventPatternMethods(modules: ModulesContainer, toSubject: ToSubject): HandlerMethod[] {
  return plainMethods(modules, 'EVENT').map((plain) => {
    const method = {};
    Reflect.defineMetadata(TRANSPORT_METADATA, TRANSPORT, method);
    return { owner: plain.owner, name: plain.name, method, declared: declaredBy(plain, toSubject) };
  });
}

function declaredBy({ patterns, extras }: PlainMethod, toSubject: ToSubject): Declared {
  // `queue` is an option of Nest's NATS transport. It is dropped, because the consumer already shares out the messages.
  const options = Object.fromEntries(Object.entries(extras).filter(([key]) => key !== 'queue'));
  return {
    declarations: patterns.map((pattern) =>
      typeof pattern === 'string' || pattern instanceof Contract
        ? { ...toDeclaration(pattern, options), from: 'string pattern' }
        : { subject: toSubject(pattern), options, from: 'object pattern' },
    ),
    overwritesPattern: false,
  };
}

function adopt(plain: PlainMethod, toSubject: ToSubject): Adoption {
  const { owner, name, method, extras } = plain;
  const declared = declaredBy(plain, toSubject);
  const watched = wrapMethod(method, declared);
  Reflect.defineMetadata(TRANSPORT_METADATA, TRANSPORT, watched);
  Reflect.defineMetadata(PATTERN_EXTRAS_METADATA, { ...extras, [DECLARED]: declared }, watched);
  originals.set(watched, method);

  const prototype = owner.prototype as Record<string, unknown>;
  const before = Object.getOwnPropertyDescriptor(prototype, name);
  Object.defineProperty(prototype, name, { value: watched, configurable: true, writable: true });
  const restore = (): void => {
    adoptions.get(owner)!.delete(name);
    recordHandler(prototype, name, undefined);
    if (before) Object.defineProperty(prototype, name, before);
    else delete prototype[name];
  };
  return { handler: { owner, name, method: watched, declared }, restore, applications: 0 };
}
