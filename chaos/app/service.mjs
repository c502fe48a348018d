import 'reflect-metadata';
import { JetStreamModule } from 'nest-jetstream';
import { JetStreamSqlModule } from 'nest-jetstream/sql';
import { ACK_WAIT, ATTEMPTS, SHUTDOWN_TIMEOUT } from '../handlers.cjs';

const STREAMS = [
  { name: 'JOBS', subjects: ['jobs.>'] },
  { name: 'QUEUE', subjects: ['queue.>'], retention: 'workqueue' },
  { name: 'TIMERS', subjects: ['timers.>'], allow_msg_schedules: true },
  { name: 'OUT', subjects: ['out.>'] },
].map((stream) => ({ ...stream, num_replicas: 3 }));

/** Returns the module of the service under test. With a database, it includes the SQL module. */
export function serviceModule({ name, servers }, { database, controllers, ...options }) {
  const imports = [
    JetStreamModule.forRoot({
      service: 'chaos',
      // Pings are frequent, so that a black hole of a few seconds makes the client reconnect.
      connection: { name, servers, waitOnFirstConnect: true, pingInterval: 2000 },
      streams: STREAMS,
      defaults: { ackWait: ACK_WAIT, retry: { attempts: ATTEMPTS, backoff: ['50ms', '200ms', '1s'] } },
      shutdownTimeout: SHUTDOWN_TIMEOUT,
      ...options,
    }),
  ];
  if (database) imports.push(JetStreamSqlModule.forRoot({ database }));
  return { module: class Service {}, imports, controllers };
}
