import type { ContextOf, MessageContract, PayloadOf } from '../features/contracts/contract.js';
import type { GroupOptions } from '../features/groups/options.js';
import type { IdempotencyOptions } from '../features/idempotency/options.js';
import type { OrderedOptions } from '../features/ordering/options.js';
import type { JetStreamHandlerOptions } from '../options/handler-options.js';
import type { JetStreamBatchContext } from './batch-context.js';

/**
 * The options of a handler with contracts. Its key functions are typed, and `ordered.key` or `group.key` must name a parameter of its
 * subject.
 */
export interface ContractHandlerOptions<
  Contract extends MessageContract,
  Param = keyof ContextOf<Contract>['params'],
> extends Omit<JetStreamHandlerOptions, 'group' | 'idempotency' | 'ordered'> {
  /** As for any handler. The key function gets the schema's output. */
  idempotency?:
    | boolean
    | (Omit<IdempotencyOptions, 'key'> & {
        key?: (payload: PayloadOf<Contract>, context: ContextOf<Contract>) => string;
      });
  /** As for any handler. A key function gets the schema's output. */
  ordered?:
    | false
    | (Omit<OrderedOptions, 'key'> & {
        key: Param | readonly Param[] | ((payload: PayloadOf<Contract>, context: ContextOf<Contract>) => string);
      });
  /** As for any handler. A key function gets the schema's output. */
  group?:
    | false
    | (Omit<GroupOptions, 'key'> & {
        key: Param | readonly Param[] | ((payload: PayloadOf<Contract>, context: ContextOf<Contract>) => string);
      });
}

/**
 * The decorator of a handler with contracts. It compiles only on a method whose context parameter accepts the
 * contracts' context, and whose first other parameter accepts their payload.
 */
export interface ContractHandlerDecorator<Contract extends MessageContract, Batch = undefined> {
  /** Decorates the method. */
  <Method>(
    target: object,
    key: string | symbol,
    descriptor: TypedPropertyDescriptor<Method> &
      (Method extends (...parameters: infer List) => unknown
        ? Batch extends object
          ? CheckedParameters<List, PayloadOf<Contract>[], JetStreamBatchContext<ContextOf<Contract>>>
          : CheckedParameters<List, PayloadOf<Contract>, ContextOf<Contract>>
        : unknown),
  ): void;
  /** Cannot be called. With a second signature the compiler accepts this type as a `MethodDecorator`, for `applyDecorators`. */
  (unused: never): never;
}

/** Is `unknown` if a handler's parameters fit. Otherwise it is a type whose name explains the compiler's error. */
export type CheckedParameters<List extends unknown[], Payload, Context> = List extends []
  ? unknown
  : List extends [(infer First)?, ...infer Rest]
    ? // Both kinds of context have `getArgs`. The first test excludes `any`.
      (unknown extends First ? false : First extends { getArgs: unknown } ? true : false) extends true
      ? [Context] extends [First]
        ? CheckedParameters<Rest, Payload, Context>
        : { 'the context parameter must accept': Context }
      : [Payload] extends [List[0]]
        ? number extends List['length']
          ? unknown
          : CheckedParameters<Rest, never, Context>
        : { 'the payload parameter must accept': Payload }
    : unknown;
