import { BrokerError } from '../../broker/broker.js';
import type { Address, CoreListener, CoreMessaging, CoreRequest } from '../../broker/core.js';
import { headerBytes, type MessageHeaders } from '../../broker/headers.js';
import { covers } from '../../util/subject.js';
import { MAX_PAYLOAD, type MemoryServer } from './memory-server.js';

/** One connection's core NATS. A message arrives in the same turn of the event loop, but never synchronously. */
export class MemoryCore implements CoreMessaging {
  private readonly subscriptions = new Set<CoreListener>();
  private readonly pendingRequests = new Map<CoreListener, string>();
  private closed: BrokerError | undefined;

  constructor(private readonly server: () => MemoryServer) {}

  /** The subjects of this connection's requests that still wait for a reply. */
  get unanswered(): string[] {
    return [...this.pendingRequests.values()];
  }

  serve(address: Address, listener: CoreListener): () => Promise<void> {
    this.subscriptions.add(listener);
    this.server().subscriptions.set(listener, address);
    return () => Promise.resolve(void this.server().subscriptions.delete(listener));
  }

  flush(): Promise<void> {
    return Promise.resolve();
  }

  spareSubscriptions(wanted: number): Promise<number> {
    return Promise.resolve(wanted);
  }

  reply(subject: string, data: Uint8Array, headers?: MessageHeaders): void {
    this.check(data, headers);
    inMicrotask(() => this.server().inboxes.get(subject)?.receive({ subject, reply: '', data, headers }));
  }

  whenConnected(): undefined {
    return undefined;
  }

  ask({ id, subject, data, headers }: CoreRequest, listener: CoreListener): () => void {
    this.check(data, headers);
    const reply = `_INBOX.${id}`;
    const { inboxes, subscriptions } = this.server();
    inboxes.set(reply, listener);
    this.pendingRequests.set(listener, subject);
    inMicrotask(() => {
      const matching = [...subscriptions].filter(([, address]) => covers(address.subject, subject));
      const byQueue = new Map(matching.map(([server, { queue }]) => [queue, server]));
      for (const server of byQueue.values()) server.receive({ subject, reply, data, headers });
      if (byQueue.size === 0) listener.failed(new BrokerError('no-responders', `nothing answers on ${subject}`));
    });
    return () => {
      inboxes.delete(reply);
      this.pendingRequests.delete(listener);
    };
  }

  close(): void {
    this.closed = new BrokerError('closed', 'the application has closed its NATS connection');
    for (const listener of this.subscriptions) this.server().subscriptions.delete(listener);
    for (const listener of [...this.pendingRequests.keys()]) listener.failed(this.closed);
  }

  private check(data: Uint8Array, headers: MessageHeaders | undefined): void {
    if (this.closed) throw this.closed;
    if (data.length + (headers ? headerBytes(headers) : 0) > MAX_PAYLOAD) {
      throw new BrokerError('refused', 'max_payload size exceeded');
    }
  }
}

function inMicrotask(deliver: () => void): void {
  void Promise.resolve().then(deliver);
}
