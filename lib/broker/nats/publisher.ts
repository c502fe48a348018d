import { systemClock } from '../../util/clock.js';
import { ApiCode, BrokerError, isStorageFull, type PublishAck, type StorageRecovery } from '../broker.js';
import type { MessageHeaders } from '../headers.js';
import { type JetStreamApi, notJetStream } from './api.js';

/** How long storage counts as full after a refusal. Room that appears sooner is likely to be the storage reserve's. */
const FULL_FOR = 30_000;

/** Publishes to streams, and handles the refusals of a full server. */
export class Publisher {
  recover: StorageRecovery | undefined;
  private lastRefusal: { readonly error: BrokerError; readonly at: number } | undefined;

  constructor(private readonly api: JetStreamApi) {}

  /** See `Broker.publish`. */
  publish(subject: string, data: Uint8Array, headers?: MessageHeaders, timeout?: number): Promise<PublishAck> {
    const send = (): Promise<PublishAck> => this.send(subject, data, headers, timeout);
    return send().catch((error: unknown) => {
      if (!isStorageFull(error)) throw error;
      this.lastRefusal = { error, at: systemClock.now() };
      if (!this.recover) throw error;
      return this.recover(subject, error, send);
    });
  }

  /** See `Broker.publishIfRoom`. */
  async publishIfRoom(subject: string, data: Uint8Array, headers?: MessageHeaders): Promise<PublishAck> {
    const { lastRefusal } = this;
    if (lastRefusal && systemClock.now() - lastRefusal.at < FULL_FOR) throw lastRefusal.error;
    return this.send(subject, data, headers);
  }

  private async send(
    subject: string,
    data: Uint8Array,
    headers?: MessageHeaders,
    timeout?: number,
  ): Promise<PublishAck> {
    const ack = await this.api.request<{ stream?: string; seq?: number; duplicate?: boolean }>(subject, data, {
      headers,
      timeout,
    });
    if (typeof ack.stream !== 'string' || typeof ack.seq !== 'number') throw notJetStream(subject);
    // A 2.10 cluster answers this way if it has seen the id on a message that it has not stored, and may never store.
    if (ack.duplicate && ack.seq === 0) {
      throw new BrokerError('unavailable', 'a message with this id is being stored', ApiCode.duplicateIdInFlight);
    }
    return { stream: ack.stream, sequence: ack.seq, duplicate: ack.duplicate === true };
  }
}
