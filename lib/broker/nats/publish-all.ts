import type { NatsConnection, NatsConnectionImpl } from '@nats-io/transport-node';

const PUB = Buffer.from('PUB ');

export interface ShortMessage {
  readonly subject: Uint8Array;
  readonly body: string;
}

/**
 * Writes many publishes as one buffer, which is several times cheaper than calling the client's `publish` for each. The
 * subjects must come from the server, because they are not validated. Either each message asks for a reply, or only the
 * first and the last.
 */
export function publishAll(
  nats: NatsConnection,
  messages: readonly ShortMessage[],
  reply: string,
  asking: 'each' | 'ends',
): void {
  const parts: Uint8Array[] = [];
  let tail = Buffer.alloc(0);
  let tailBody: string | undefined;
  let tailAsks = false;
  messages.forEach(({ subject, body }, index) => {
    const asks = asking === 'each' || index === 0 || index === messages.length - 1;
    if (body !== tailBody || asks !== tailAsks) {
      tail = Buffer.from(`${asks ? ` ${reply}` : ''} ${body.length}\r\n${body}\r\n`);
      tailBody = body;
      tailAsks = asks;
    }
    parts.push(PUB, subject, tail);
  });
  (nats as NatsConnectionImpl).protocol.sendCommand(Buffer.concat(parts));
}
