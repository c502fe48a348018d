import { EventPattern } from '@nestjs/microservices';
import { PATTERN_METADATA } from '@nestjs/microservices/constants.js';
import type { JetStreamHandlerOptions } from '../options/handler-options.js';
import { type Method, watchedMethod } from './invocation.js';

/** @internal */
export const TRANSPORT = Symbol.for('nest-jetstream.transport');
/** @internal The key of a method's `Declared`, in its metadata and in Nest's handler extras. */
export const DECLARED = 'nest-jetstream:handlers';

/** The key of the declarations of a prototype's methods, which survive a wrapper that drops a method's metadata. */
const DECLARATIONS = 'nest-jetstream:declarations';

/** @internal The key of the mark that `@Tx()` leaves on a method's property. */
export const TAKES_TRANSACTION = 'nest-jetstream:takes-transaction';

/** @internal One use of the decorator. It is checked at start, where an error can name the class and the method. */
export interface Declaration {
  readonly subject: string;
  readonly options: JetStreamHandlerOptions;
  /** Set if it was made of an `@EventPattern`. */
  readonly from?: 'string pattern' | 'object pattern';
}

/** @internal All uses of the decorator on one method. */
export interface Declared {
  readonly declarations: Declaration[];
  /** The method had one of Nest's own pattern decorators already. */
  readonly overwritesPattern: boolean;
}

const descriptors = new WeakMap<Declaration, PropertyDescriptor>();

/**
 * Handles a subject's messages with a controller's method, through a durable consumer of its own.
 * Return to ack and throw to retry. Stack the decorator to handle several subjects with one method.
 *
 * @param subject May hold the wildcards `*` and `>`, and `{name}`, a `*` that appears in `ctx.params`.
 *
 * @example
 * @JetStreamHandler('orders.{orderId}.placed', { retry: { attempts: 5, backoff: ['1s', '10s', '1m'] } })
 * async charge(@Payload() order: Order, @Ctx() ctx: JetStreamContext) {}
 */
export function JetStreamHandler(subject: string, options: JetStreamHandlerOptions = {}): MethodDecorator {
  return (target, key, descriptor: PropertyDescriptor) => {
    const method = descriptor.value as () => unknown;
    let declared = Reflect.getOwnMetadata(DECLARED, method) as Declared | undefined;
    if (!declared) {
      declared = { declarations: [], overwritesPattern: Reflect.hasOwnMetadata(PATTERN_METADATA, method) };
      const watched = wrapMethod(method, declared);
      Reflect.defineMetadata(DECLARED, declared, watched);
      descriptor.value = watched;
      // Code that calls a decorator by hand rarely applies the descriptor, as Nest's own decorators do not need that.
      Reflect.defineProperty(target, key, { value: watched, configurable: true, writable: true });
    }
    const declaration = { subject, options };
    // Each application of a process may repeat a call by hand, which unlike a stacked decorator has a new descriptor.
    const repeated = declared.declarations.find(
      (each) => descriptors.get(each) !== descriptor && sharesConsumer(each, declaration),
    );
    if (repeated) {
      Object.assign(repeated, declaration);
      return descriptor;
    }
    descriptors.set(declaration, descriptor);
    declared.declarations.unshift(declaration);
    const onTarget = declarationsOn(target);
    Reflect.defineMetadata(DECLARATIONS, onTarget.set(key, [...(onTarget.get(key) ?? []), declaration]), target);
    const subjects = [...new Set(declared.declarations.map((declaration) => declaration.subject))];
    EventPattern(subjects, TRANSPORT, { [DECLARED]: declared })(target, key, descriptor);
    return descriptor;
  };
}

function sharesConsumer(a: Declaration, b: Declaration): boolean {
  return (
    a.subject === b.subject &&
    a.options?.durable === b.options?.durable &&
    a.options?.connection === b.options?.connection
  );
}

/** @internal Every use of the decorator on the object's own methods, whatever has become of those since. */
export function declarationsOn(target: object): Map<string | symbol, Declaration[]> {
  const found = Reflect.getOwnMetadata(DECLARATIONS, target) as Map<string | symbol, Declaration[]> | undefined;
  return found ?? new Map<string | symbol, Declaration[]>();
}

/** @internal The method, watched, with its name and its metadata. */
export function wrapMethod(method: Method, declared: Declared): Method {
  const watched = watchedMethod(method, declared);
  Object.defineProperties(watched, { name: { value: method.name }, length: { value: method.length } });
  for (const name of Reflect.getOwnMetadataKeys(method)) {
    Reflect.defineMetadata(name, Reflect.getOwnMetadata(name, method), watched);
  }
  // Metadata is inherited, so what is put on the method later is found too.
  return Object.setPrototypeOf(watched, method) as Method;
}
