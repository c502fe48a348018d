import type { Type } from '@nestjs/common';
import { MetadataScanner, type ModulesContainer } from '@nestjs/core';
import {
  PATTERN_EXTRAS_METADATA,
  PATTERN_HANDLER_METADATA,
  PATTERN_METADATA,
  TRANSPORT_METADATA,
} from '@nestjs/microservices/constants.js';
import { PatternHandler } from '@nestjs/microservices/enums/pattern-handler.enum.js';
import { DECLARED } from './handler.decorator.js';
import type { Method } from './invocation.js';

/** A method with `@EventPattern` or `@MessagePattern` that names no transport. */
export interface PlainMethod {
  readonly owner: Type;
  readonly name: string;
  readonly method: Method;
  readonly patterns: readonly unknown[];
  readonly extras: Record<string, unknown>;
}

/** Maps each wrapper that replaces an `@EventPattern` method while an application runs to the original method. */
export const originals = new WeakMap<Method, Method>();

const scanner = new MetadataScanner();

export function plainMethods(modules: ModulesContainer, kind: 'EVENT' | 'MESSAGE'): PlainMethod[] {
  const owners = [...modules.values()].flatMap(({ controllers }) => [...controllers.values()]);
  return [...new Set(owners.map(({ metatype }) => metatype as Type))].flatMap((owner) => {
    const prototype = owner.prototype as Record<string, Method>;
    return scanner.getAllMethodNames(prototype).flatMap((name) => {
      const method = originals.get(prototype[name]!) ?? prototype[name]!;
      const read = (key: string): unknown => Reflect.getMetadata(key, method);
      if (read(PATTERN_HANDLER_METADATA) !== PatternHandler[kind]) return [];
      if (read(TRANSPORT_METADATA) !== undefined || read(DECLARED)) return [];
      const extras = read(PATTERN_EXTRAS_METADATA) as PlainMethod['extras'];
      return [{ owner, name, method, patterns: read(PATTERN_METADATA) as unknown[], extras }];
    });
  });
}
