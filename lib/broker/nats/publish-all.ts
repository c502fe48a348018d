import type { NatsConnection, NatsConnectionImpl } from '@nats-io/transport-node';

const PUB = Buffer.from('PUB ');
/** The bytes around a body: a space, its one-digit length and CRLF before it, and CRLF after it. */
const FRAMING = 6;

/**
 * Writes many publishes as one buffer, which is several times cheaper than calling the client's `publish` for each. The
 * subjects must come from the server, because they are not validated. Each body must be under ten bytes.
 */
export function publishAll(nats: NatsConnection, messages: readonly { subject: Uint8Array; body: Uint8Array }[]): void {
  let length = 0;
  for (const { subject, body } of messages) length += PUB.length + subject.length + body.length + FRAMING;
  if (length === 0) return;
  const frames = Buffer.allocUnsafe(length);
  let at = 0;
  for (const { subject, body } of messages) {
    for (let i = 0; i < PUB.length; i++) frames[at++] = PUB[i]!;
    frames.set(subject, at);
    at += subject.length;
    frames[at++] = 0x20;
    frames[at++] = 0x30 + body.length;
    at = frames.writeUInt16BE(0x0d0a, at);
    for (let i = 0; i < body.length; i++) frames[at++] = body[i]!;
    at = frames.writeUInt16BE(0x0d0a, at);
  }
  (nats as NatsConnectionImpl).protocol.sendCommand(frames);
}
