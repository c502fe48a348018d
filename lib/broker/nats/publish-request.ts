import type { MsgHdrs, MsgHdrsImpl, NatsConnection, NatsConnectionImpl } from '@nats-io/transport-node';

const CRLF = Buffer.from('\r\n');
const ONE_WORD = /^\S+$/;

/** Does what the client's `publish` does, without its `TextEncoder`, which allocates outside Node's pool on every call. */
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
  const isSound = info && size <= info.max_payload && !nats.isDraining() && ONE_WORD.test(subject);
  // The client is left to refuse, in its own words.
  if (!isSound) return nats.publish(subject, data, { reply, headers });

  const { protocol } = nats as NatsConnectionImpl;
  const head = block
    ? `HPUB ${subject} ${reply} ${blockSize} ${size}\r\n${block}`
    : `PUB ${subject} ${reply} ${size}\r\n`;
  protocol.outMsgs++;
  protocol.outBytes += size;
  protocol.sendCommand(Buffer.from(head), data, CRLF);
}
