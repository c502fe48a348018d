import { createParamDecorator } from '@nestjs/common';
import type { JetStreamContext } from '../nest/context.js';
import { TAKES_TRANSACTION } from '../nest/handler.decorator.js';

const transaction = createParamDecorator((_: unknown, execution) => {
  const tx = execution.switchToRpc().getContext<JetStreamContext | undefined>()?.transaction;
  if (tx === undefined) throw new Error('@Tx() works only while a @JetStreamHandler with `transactional` runs.');
  return tx;
});

/**
 * Injects the transaction of a `transactional` handler. Its type is that of your database client, such as `PoolClient`.
 *
 * @example
 * @JetStreamHandler('orders.{orderId}.placed', { transactional: true })
 * async reserve(@Payload() order: Order, @Tx() tx: PoolClient) {}
 */
export function Tx(): ParameterDecorator {
  return (target, key, index) => {
    Reflect.defineMetadata(TAKES_TRANSACTION, true, target, key!);
    transaction()(target, key, index);
  };
}
