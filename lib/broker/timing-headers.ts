// The headers of delays and TTLs. docs/formats.md describes them.

export const SCHEDULE = 'Nats-Schedule';
export const SCHEDULE_TARGET = 'Nats-Schedule-Target';
export const SCHEDULE_TTL = 'Nats-Schedule-TTL';
export const TTL = 'Nats-TTL';
/** The server's error code for a `Nats-TTL` header on a stream without `allow_msg_ttl`. */
export const TTL_DISABLED = 10166;
/** A copy of `Nats-Msg-Id`, because the server drops that header when a delayed message becomes due. */
export const DELAYED_ID = 'Njs-Msg-Id';
