// The headers of delays and TTLs. docs/formats.md describes them.

export const SCHEDULE = 'Nats-Schedule';
export const SCHEDULE_TARGET = 'Nats-Schedule-Target';
export const SCHEDULE_TTL = 'Nats-Schedule-TTL';
export const TTL = 'Nats-TTL';
/** The server's error code for that header on a stream without `allow_msg_ttl`. */
export const TTL_DISABLED = 10166;
/** The server drops `Nats-Msg-Id` when a delayed message falls due, and keeps this copy of it. */
export const DELAYED_ID = 'Njs-Msg-Id';
