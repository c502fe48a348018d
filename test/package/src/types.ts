// Without noImplicitAny, an import whose types are missing would pass as `any`. These lines would not.
import type { JetStreamHandlerOptions, JetStreamPublisher } from 'nest-jetstream';
import { defineMessage, typeOnly } from 'nest-jetstream/contracts';
import type { JetStreamDashboardOptions } from 'nest-jetstream/dashboard';
import type { JetStreamSqlOptions, OutboxOptions } from 'nest-jetstream/sql';
import type { Handling } from 'nest-jetstream/testing';

// @ts-expect-error Not a duration.
export const options: JetStreamHandlerOptions = { ackWait: true };

// @ts-expect-error Not a status.
export const status: Handling['status'] = 'lost';

// @ts-expect-error Not an adapter.
export const sqlOptions: JetStreamSqlOptions = { database: 'postgres://' };

// @ts-expect-error Not a key.
export const outboxOptions: OutboxOptions = { key: true };

// @ts-expect-error Not a result of `redact`.
export const dashboardOptions: JetStreamDashboardOptions = { redact: () => ({ subject: 1 }) };

const Counted = defineMessage('counted.{id}', { schema: typeOnly<number>() });

// @ts-expect-error Not the contract's payload.
export const counted = (publisher: JetStreamPublisher) => publisher.publish(Counted.subject({ id: 1 }), 'one');
