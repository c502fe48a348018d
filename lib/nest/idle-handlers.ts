import type { Type } from '@nestjs/common';
import type { ModulesContainer } from '@nestjs/core';
import { show } from '../util/text.js';
import { fieldOf } from '../util/thrown-value.js';
import { providerClasses } from './discovery.js';
import { type Declaration, declarationsOn, decoratorOf } from './handler.decorator.js';

const HIDDEN =
  'a decorator above it, or other code, replaced the method and dropped its metadata. Move @JetStreamHandler above that decorator';
const OVERRIDDEN =
  'the method is overridden or wrapped in a subclass. If it should run, repeat @JetStreamHandler there';
const LATE = 'the decorator was called after the handlers were set up. Call it before the application starts';
const NO_METHOD =
  'it is static, has a symbol for a name, or a decorator turned it into a getter. Use an ordinary method';
const PROVIDER = "its class is a provider. Mark it @Controller() and list it in its module's `controllers`";

/** Returns a warning for each use of `@JetStreamHandler` that does not run, because Nest ignores those silently. */
export function idleHandlers(
  modules: ModulesContainer,
  running: (owner: Type) => ReadonlySet<Declaration>,
  visible: ReadonlySet<Declaration>,
): string[] {
  const controllers = new Set(
    [...modules.values()].flatMap((module) => [...module.controllers.values()].map(({ metatype }) => metatype as Type)),
  );
  return [...new Set([...controllers, ...providerClasses(modules)])].flatMap((owner) => {
    const own = running(owner);
    return usesIn(owner)
      .filter(({ declaration }) => !own.has(declaration))
      .map((use) => {
        const reason = controllers.has(owner) ? reasonOf(owner, use, visible) : PROVIDER;
        const { cron, subject } = use.declaration;
        const text = `its @JetStreamHandler for ${show(cron ? cron.expression : subject)} does not run, as ${reason}`;
        return `${owner.name}.${String(use.key)}: ${text.replaceAll('@JetStreamHandler', decoratorOf(use.declaration))}.`;
      });
  });
}

interface Use {
  /** The prototype on which the decorator was used, or the class for a static method. */
  readonly target: object;
  readonly key: string | symbol;
  readonly declaration: Declaration;
}

/** A subclass that uses the decorator on a method replaces what its base classes declared for that method. */
function usesIn(owner: Type): Use[] {
  const uses: Use[] = [];
  for (const start of [owner.prototype as object | undefined, owner]) {
    const seen = new Set<string | symbol>();
    for (let target: object | null | undefined = start; target; target = Reflect.getPrototypeOf(target)) {
      for (const [key, declarations] of declarationsOn(target)) {
        if (!seen.has(key)) uses.push(...declarations.map((declaration) => ({ target: target, key, declaration })));
        seen.add(key);
      }
    }
  }
  return uses;
}

function reasonOf(owner: Type, { target, key, declaration }: Use, visible: ReadonlySet<Declaration>): string {
  const isGetter = Object.getOwnPropertyDescriptor(target, key)?.get !== undefined;
  if (typeof target === 'function' || typeof key === 'symbol' || isGetter) return NO_METHOD;
  if (fieldOf(owner.prototype, key) !== fieldOf(target, key)) return OVERRIDDEN;
  return visible.has(declaration) ? LATE : HIDDEN;
}
