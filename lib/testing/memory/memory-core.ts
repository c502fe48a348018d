import { BrokerError } from '../../broker/broker.js';
import type { Address, CoreListener, CoreMessaging, CoreRequest } from '../../broker/core.js';
import { headerBytes, type MessageHeaders } from '../../broker/headers.js';
import { covers } from '../../util/subject.js';

/** Core NATS in memory. A message arrives in the same turn of the event loop, but never synchronously. */
export class MemoryCore implements CoreMessaging {
  private readonly subscriptions = new Map<CoreListener, Address>();
  private readonly pendingRequests = new Map<string, CoreListener>();
  private closed: BrokerError | undefined;

  constructor(private readonly maxPayload: number) {}

  serve(address: Address, listener: CoreListener): () => Promise<void> {
    this.subscriptions.set(listener, address);
    return () => Promise.resolve(void this.subscriptions.delete(listener));
  }

  flush(): Promise<void> {
    return Promise.resolve();
  }

  spareSubscriptions(wanted: number): Promise<number> {
    return Promise.resolve(wanted);
  }

  reply(subject: string, data: Uint8Array, headers?: MessageHeaders): void {
    this.check(data, headers);
    inMicrotask(() => this.pendingRequests.get(subject)?.receive({ subject, reply: '', data, headers }));
  }

  whenConnected(): undefined {
    return undefined;
  }

  ask({ id, subject, data, headers }: CoreRequest, listener: CoreListener): () => void {
    this.check(data, headers);
    const reply = `_INBOX.${id}`;
    this.pendingRequests.set(reply, listener);
    inMicrotask(() => {
      const matching = [...this.subscriptions].filter(([, address]) => covers(address.subject, subject));
      const byQueue = new Map(matching.map(([server, { queue }]) => [queue, server]));
      for (const server of byQueue.values()) server.receive({ subject, reply, data, headers });
      if (byQueue.size === 0) listener.failed(new BrokerError('no-responders', `nothing answers on ${subject}`));
    });
    return () => void this.pendingRequests.delete(reply);
  }

  close(): void {
    this.closed = new BrokerError('closed', 'the application has closed its NATS connection');
    for (const listener of [...this.pendingRequests.values()]) listener.failed(this.closed);
  }

  private check(data: Uint8Array, headers: MessageHeaders | undefined): void {
    if (this.closed) throw this.closed;
    if (data.length + (headers ? headerBytes(headers) : 0) > this.maxPayload) {
      throw new BrokerError('refused', 'max_payload size exceeded');
    }
  }
}

function inMicrotask(deliver: () => void): void {
  void Promise.resolve().then(deliver);
}
