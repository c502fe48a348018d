import { LeavesTransaction } from '../database.js';

// Prisma runs an array transaction on a connection of its own, even if its operations were made on `tx`. They would then
// be committed whatever becomes of the handler, also after it has ended.

const SCOPE = Symbol.for('prisma.client.transaction.scope_context');

interface Client {
  /** The client that all transactions and extended clients inherit from. */
  readonly _originalClient?: Client;
  /** Only a transaction has it. Its nested transactions have the same `scopeState`. */
  readonly [SCOPE]?: { readonly scopeState?: object };
  /** Sends an operation after its extensions have run. `this` is the client or transaction that it was made on. */
  _executeRequest?: (this: Client, request: { transaction?: { kind: string } }) => Promise<unknown>;
}

const REFUSAL =
  "Prisma would run an array $transaction([...]) on another connection, outside the handler's transaction. Await the " +
  'operations on `tx` one after another. If a client extension makes the array, as for row-level security, give ' +
  'prismaDatabase a client without that extension, and call set_config on `tx`.';

const guardedScopes = new WeakSet<object>();
const intercepted = new WeakSet<Client>();

/**
 * @internal Makes the operations of `tx` fail in an array transaction. All other operations run unchanged. Returns false
 * if this release of Prisma does not allow that.
 */
export function refuseArrays(tx: Client): boolean {
  const { _originalClient: client, [SCOPE]: scope } = tx;
  const execute = client?._executeRequest;
  if (!execute || !scope?.scopeState) return false;
  guardedScopes.add(scope.scopeState);
  if (intercepted.has(client)) return true;
  intercepted.add(client);
  client._executeRequest = function (request) {
    const state = request.transaction?.kind === 'batch' ? this[SCOPE]?.scopeState : undefined;
    if (state && guardedScopes.has(state)) return Promise.reject(new LeavesTransaction(REFUSAL));
    return execute.call(this, request);
  };
  return true;
}
