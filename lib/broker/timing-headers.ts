// The headers of delays, timers and TTLs. docs/formats.md describes them.

export const SCHEDULE = 'Nats-Schedule';
export const SCHEDULE_TARGET = 'Nats-Schedule-Target';
export const SCHEDULE_TTL = 'Nats-Schedule-TTL';
export const TTL = 'Nats-TTL';
/** The server's error code for a `Nats-TTL` header on a stream without `allow_msg_ttl`. */
export const TTL_DISABLED = 10166;
/** A copy of `Nats-Msg-Id`, because the server drops that header when a delayed message becomes due. */
export const DELAYED_ID = 'Njs-Msg-Id';
/** The name of a timer, percent-encoded. */
export const TIMER = 'Njs-Timer';
/** With the value `sub`, a message removes the earlier ones on its subject. */
export const ROLLUP = 'Nats-Rollup';
/** Becomes `Nats-Rollup` when the delayed message is due. */
export const SCHEDULE_ROLLUP = 'Nats-Schedule-Rollup';
/** With `Nats-Schedule-Next: purge`, the subject of a delayed message that the server removes. */
export const SCHEDULER = 'Nats-Scheduler';
export const SCHEDULE_NEXT = 'Nats-Schedule-Next';
/** The subject that `Nats-Expected-Last-Subject-Sequence` is about, if that is not the message's own. */
export const EXPECTED_SUBJECT = 'Nats-Expected-Last-Subject-Sequence-Subject';
/** Workers skip an empty message with this header. */
export const MARKER_REASON = 'Nats-Marker-Reason';
