import type { MsgHdrs, MsgHdrsImpl, NatsConnection, NatsConnectionImpl } from '@nats-io/transport-node';

const CRLF = Buffer.from('\r\n');
const NO_WHITESPACE = /^\S+$/;

/**
 * Publishes like the client's `publish`, but avoids its `TextEncoder`, which allocates outside Node's pool each time.
 */
export function publishRequest(
  nats: NatsConnection,
  subject: string,
  reply: string,
  body: Uint8Array | string,
  headers: MsgHdrs | undefined,
): void {
  const data = typeof body === 'string' ? Buffer.from(body) : body;
  const block = headers ? (headers as MsgHdrsImpl).toString() : '';
  const blockSize = Buffer.byteLength(block);
  const size = blockSize + data.length;
  const { info } = nats;
  const isValid = info && size <= info.max_payload && !nats.isDraining() && NO_WHITESPACE.test(subject);
  // An invalid request goes to the client, so that the client throws its own error.
  if (!isValid) return nats.publish(subject, data, { reply, headers });

  const { protocol } = nats as NatsConnectionImpl;
  const head = block
    ? `HPUB ${subject} ${reply} ${blockSize} ${size}\r\n${block}`
    : `PUB ${subject} ${reply} ${size}\r\n`;
  protocol.outMsgs++;
  protocol.outBytes += size;
  protocol.sendCommand(Buffer.from(head), data, CRLF);
}
