import 'reflect-metadata';
import { JetStreamModule } from 'nest-jetstream';
import { JetStreamSqlModule, pgDatabase } from 'nest-jetstream/sql';
import { ACK_WAIT, SHUTDOWN_TIMEOUT } from '../handlers.cjs';

const STREAMS = [
  { name: 'JOBS', subjects: ['jobs.>'], num_replicas: 3 },
  { name: 'OUT', subjects: ['out.>'], num_replicas: 3 },
];

/** Returns the module of the service under test. With a pool, it includes the SQL module. */
export function serviceModule({ name, servers }, { pool, controllers, ...options }) {
  const imports = [
    JetStreamModule.forRoot({
      service: 'chaos',
      // Pings are frequent, so that a black hole of a few seconds makes the client reconnect.
      connection: { name, servers, waitOnFirstConnect: true, pingInterval: 2000 },
      streams: STREAMS,
      defaults: { ackWait: ACK_WAIT, retry: { backoff: ['50ms', '200ms', '1s'] } },
      shutdownTimeout: SHUTDOWN_TIMEOUT,
      ...options,
    }),
  ];
  if (pool) imports.push(JetStreamSqlModule.forRoot({ database: pgDatabase(pool) }));
  return { module: class Service {}, imports, controllers };
}
