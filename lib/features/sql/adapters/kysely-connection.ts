import type { EventEmitter } from 'node:events';
import { JetStreamConfigurationError } from '../../../core/errors.js';
import { transactionEnded } from '../database.js';
import { BorrowedConnection, type Connection } from './borrowed-connection.js';

// Kysely keeps its pg client private, and neither listens for that client's errors nor closes it after a timeout. So the
// adapter works one level lower, on the protocol connection that pg passes to a custom query, such as a cursor.

/** @internal Kysely's `CompiledQuery`. */
export interface CompiledQuery {
  readonly sql: string;
  readonly parameters: readonly unknown[];
  readonly query: object;
  readonly queryId: object;
}

/** @internal Kysely's `DatabaseConnection`. It is one object for the life of its pg client. */
export interface KyselyConnection {
  executeQuery: (query: CompiledQuery, ...rest: unknown[]) => Promise<unknown>;
  streamQuery: (...args: unknown[]) => AsyncIterable<unknown>;
}

/** pg's `Connection`. */
interface Protocol extends EventEmitter {
  readonly stream: { destroy(): unknown };
  sync(): void;
}

/** After each of these, the pg client emits `error` if no statement is there to fail. */
const FAILURES: unknown[] = ['error', 'errorMessage', 'end'];

const protocols = new WeakMap<KyselyConnection, Protocol>();

/** @internal Returns what Kysely's `CompiledQuery.raw` does. */
export function compiled(sql: string, parameters: string[] = []): CompiledQuery {
  const query = { kind: 'RawNode', sqlFragments: [sql], parameters: [] };
  return { sql, parameters, query, queryId: { queryId: 'nest-jetstream' } };
}

/** @internal */
export function unsupportedKysely(cause?: unknown): Error {
  return new JetStreamConfigurationError(
    'kyselyDatabase takes a Kysely with a PostgresDialect on a Pool of the `pg` package, and not a transaction. For ' +
      'another dialect, write a SqlDatabase.',
    { cause },
  );
}

/** @internal Watches a connection that Kysely has reserved while `use` runs, and then closes it unless it is reusable. */
export async function watch<T>(
  reserved: KyselyConnection,
  use: (connection: BorrowedConnection) => Promise<T>,
): Promise<T> {
  const protocol = protocols.get(reserved) ?? (await findProtocol(reserved));
  const connection = new BorrowedConnection(asClient(protocol));
  const emit = protocol.emit.bind(protocol);
  protocol.emit = (event, ...args: unknown[]) => {
    try {
      return emit(event, ...args);
    } catch (error) {
      if (!FAILURES.includes(event)) throw error;
      // The client's `error` had no listener, which would crash the process. The next statement fails with it instead.
      connection.close(error as Error);
      return true;
    }
  };
  try {
    return await use(connection);
  } finally {
    // A closed connection keeps the replacement, because it reports its end later.
    if (connection.isReusable) Reflect.deleteProperty(protocol, 'emit');
    else connection.close(transactionEnded());
  }
}

function asClient(protocol: Protocol): Connection {
  return {
    on: (event, listener) => protocol.on(event, listener),
    off: (event, listener) => protocol.off(event, listener),
    end: () => {
      protocol.stream.destroy();
      // The client has to know now, or the pool would lend it again before the socket reports its end.
      protocol.emit('error', new Error('The connection was closed, because it was read-only or in an unknown state'));
    },
  };
}

/** Sends a custom query that runs no statement. It bypasses Kysely's log, which expects text. */
async function findProtocol(reserved: KyselyConnection): Promise<Protocol> {
  const probe = {
    text: '',
    /** pg replaces this to clear the timer of `query_timeout`. */
    callback: (): void => {},
    submit(protocol: Protocol): void {
      protocols.set(reserved, protocol);
      protocol.sync();
    },
    handleReadyForQuery: (): void => probe.callback(),
    /** The next statement reports the error. */
    handleError: (): void => probe.callback(),
  };
  try {
    const { executeQuery } = Object.getPrototypeOf(reserved) as KyselyConnection;
    await executeQuery.call(reserved, { ...compiled(''), sql: probe as never });
  } catch (error) {
    throw unsupportedKysely(error);
  }
  // The probe is still queued if other code has left a statement running.
  if (!protocols.has(reserved)) await reserved.executeQuery(compiled('select'));
  const protocol = protocols.get(reserved);
  if (!protocol) throw unsupportedKysely();
  return protocol;
}
