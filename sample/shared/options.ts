export const connection = { servers: process.env.NATS_URL ?? 'nats://127.0.0.1:4222' };

/** These waits are far shorter than the library's defaults, so that the sample runs in seconds. Do not copy them. */
export const defaults = { ackWait: '3s', retry: { backoff: ['250ms', '500ms'] } };
export const probeAfter = '1s';
