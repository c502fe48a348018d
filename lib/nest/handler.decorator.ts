import { EventPattern } from '@nestjs/microservices';
import { PATTERN_METADATA } from '@nestjs/microservices/constants.js';
import { Contract, type MessageContract, type ParamsOf } from '../features/contracts/contract.js';
import type { DeclaredOptions, JetStreamHandlerOptions } from '../options/handler-options.js';
import { isObject } from '../util/check.js';
import type { ContractHandlerDecorator, ContractHandlerOptions } from './handler-types.js';
import { type Method, watchedMethod } from './invocation.js';

/** @internal */
export const TRANSPORT = Symbol.for('nest-jetstream.transport');
/** @internal The key of a method's `Declared`, in its metadata and in Nest's handler extras. */
export const DECLARED = 'nest-jetstream:handlers';

/**
 * The metadata key for the declarations of a prototype's methods. They survive a wrapper that drops a method's
 * metadata.
 */
const DECLARATIONS = 'nest-jetstream:declarations';

/** @internal The metadata key that `@Tx()` sets on a method's property. */
export const TAKES_TRANSACTION = 'nest-jetstream:takes-transaction';

/** @internal One use of the decorator. It is checked at start-up, where an error can name the class and the method. */
export interface Declaration {
  readonly subject: string;
  readonly options: DeclaredOptions;
  /** Set if the declaration comes from an `@EventPattern`. */
  readonly from?: 'string pattern' | 'object pattern';
  /** Set if the declaration comes from `@JetStreamCron`. Its `subject` then only tells it apart from others. */
  readonly cron?: { readonly expression: string };
}

/** @internal All uses of the decorator on one method. */
export interface Declared {
  readonly declarations: Declaration[];
  /** True if the method already had one of Nest's own pattern decorators. */
  readonly overwritesPattern: boolean;
}

const descriptors = new WeakMap<Declaration, PropertyDescriptor>();

/**
 * Makes a controller's method handle the messages of a contract. A payload that its schema rejects becomes an `invalid`
 * dead letter. The handler has the same consumer as one for the contract's subject.
 *
 * @example
 * @JetStreamHandler(OrderPlaced, { idempotency: true })
 * async charge(@Payload() order: PayloadOf<typeof OrderPlaced>, @Ctx() ctx: ContextOf<typeof OrderPlaced>) {}
 */
export function JetStreamHandler<
  Message extends MessageContract,
  Batch extends JetStreamHandlerOptions['batch'] = false,
>(
  contract: Message,
  options?: NoInfer<ContractHandlerOptions<Message>> & { batch?: Batch },
): ContractHandlerDecorator<Message, Batch>;
/**
 * Makes a controller's method handle several contracts through one consumer, for example in order. A message is checked
 * against the first of `messages` that matches its subject. One that matches none becomes an `invalid` dead letter.
 *
 * @example
 * @JetStreamHandler('orders.{orderId}.*', { messages: [OrderPlaced, OrderPaid], ordered: { key: 'orderId' } })
 * record(@Ctx() ctx: ContextOf<typeof OrderPlaced | typeof OrderPaid>) {}
 */
export function JetStreamHandler<
  Subject extends string,
  Message extends MessageContract,
  Batch extends JetStreamHandlerOptions['batch'] = false,
>(
  subject: Subject,
  options: NoInfer<ContractHandlerOptions<Message, string extends Subject ? string : keyof ParamsOf<Subject>>> & {
    messages: readonly Message[];
    batch?: Batch;
  },
): ContractHandlerDecorator<Message, Batch>;
/**
 * Makes a controller's method handle the messages of a subject, through its own durable consumer.
 * Return to ack the message, and throw to retry it. Stack the decorator to handle several subjects with one method.
 *
 * @param subject May contain the wildcards `*` and `>`. `{name}` works like `*`, and puts the token in `ctx.params`.
 *
 * @example
 * @JetStreamHandler('orders.{orderId}.placed', { retry: { attempts: 5, backoff: ['1s', '10s', '1m'] } })
 * async charge(@Payload() order: Order, @Ctx() ctx: JetStreamContext) {}
 */
export function JetStreamHandler(subject: string, options?: JetStreamHandlerOptions): MethodDecorator;
export function JetStreamHandler(subject: string | MessageContract, options: object = {}): MethodDecorator {
  return declare(() => toDeclaration(subject, options));
}

/** @internal Returns a decorator that adds a new declaration to each method that it is used on. */
export function declare(newDeclaration: () => Declaration): MethodDecorator {
  return (target, key, descriptor: PropertyDescriptor) => {
    const method = descriptor.value as () => unknown;
    let declared = Reflect.getOwnMetadata(DECLARED, method) as Declared | undefined;
    if (!declared) {
      declared = { declarations: [], overwritesPattern: Reflect.hasOwnMetadata(PATTERN_METADATA, method) };
      const watched = wrapMethod(method, declared);
      Reflect.defineMetadata(DECLARED, declared, watched);
      descriptor.value = watched;
      // The property is also set directly. Code that calls a decorator by hand rarely applies the descriptor, because
      // Nest's own decorators do not need that.
      Reflect.defineProperty(target, key, { value: watched, configurable: true, writable: true });
    }
    const declaration = newDeclaration();
    // Each application in a process may repeat a manual call. Such a call has a new descriptor, unlike a stacked
    // decorator.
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

/** @internal A contract stands for its subject, with itself as the only one of `messages`. */
export function toDeclaration(subject: string | MessageContract, options: DeclaredOptions): Declaration {
  if (!(subject instanceof Contract)) return { subject: subject as string, options };
  return { subject: subject.template, options: isObject(options) ? { ...options, messages: [subject] } : options };
}

/** @internal Names the decorator in errors. */
export function decoratorOf({ cron }: Declaration): string {
  return cron ? '@JetStreamCron' : '@JetStreamHandler';
}

function sharesConsumer(a: Declaration, b: Declaration): boolean {
  return (
    a.subject === b.subject &&
    a.options?.durable === b.options?.durable &&
    a.options?.connection === b.options?.connection
  );
}

/** @internal Returns every use of the decorator on the object's own methods, even if they were replaced since. */
export function declarationsOn(target: object): Map<string | symbol, Declaration[]> {
  const found = Reflect.getOwnMetadata(DECLARATIONS, target) as Map<string | symbol, Declaration[]> | undefined;
  return found ?? new Map<string | symbol, Declaration[]>();
}

/** @internal Wraps the method in a watcher that has the same name and metadata. */
export function wrapMethod(method: Method, declared: Declared): Method {
  const watched = watchedMethod(method, declared);
  Object.defineProperties(watched, { name: { value: method.name }, length: { value: method.length } });
  for (const name of Reflect.getOwnMetadataKeys(method)) {
    Reflect.defineMetadata(name, Reflect.getOwnMetadata(name, method), watched);
  }
  // The method becomes the watcher's prototype, so that the watcher inherits metadata that is added to it later.
  return Object.setPrototypeOf(watched, method) as Method;
}
