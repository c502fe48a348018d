import { type JetStreamManager, jetstreamManager } from '@nats-io/jetstream';
import type { NatsConnection } from '@nats-io/transport-node';
import { clamp } from '../../util/duration.js';
import { BrokerError } from '../broker.js';
import type { MessageHeaders } from '../headers.js';
import type { Connection } from './connection.js';
import { type ApiError, fromApiError, toBrokerError } from './failures.js';

/** Bounds both the wait for a lost connection and the wait for an answer. */
const REQUEST_TIMEOUT = 5000;

interface RequestOptions {
  readonly headers?: MessageHeaders | undefined;
  readonly timeout?: number | undefined;
  /** An error code that is a normal answer. It is not thrown, because a stack trace costs more than the request. */
  readonly expected?: number;
}

/** Sends requests to one JetStream system. Each is tried once, and fails with a `BrokerError`. */
export class JetStreamApi {
  constructor(
    readonly connection: Connection,
    readonly prefix: string,
  ) {}

  mayPublish(subject: string): Promise<boolean> {
    return this.call((nats) => this.connection.mayPublish(nats, subject));
  }

  async call<T>(work: (nats: NatsConnection) => Promise<T>, timeout = REQUEST_TIMEOUT): Promise<T> {
    try {
      return await work(this.connection.live ?? (await this.connection.whenLive(timeout)));
    } catch (error) {
      throw toBrokerError(error);
    }
  }

  manage<T>(work: (manager: JetStreamManager) => Promise<T>): Promise<T> {
    const options = { apiPrefix: this.prefix, checkAPI: false, timeout: REQUEST_TIMEOUT };
    return this.call(async (nats) => work(await jetstreamManager(nats, options)));
  }

  /** Sends a request that JetStream answers with JSON. */
  async request<T>(
    subject: string,
    body: Uint8Array | string,
    { headers, timeout: wantedTimeout = REQUEST_TIMEOUT, expected }: RequestOptions = {},
  ): Promise<T> {
    const timeout = clamp(Math.ceil(wantedTimeout), 1, REQUEST_TIMEOUT);
    const reply = await this.call(() => this.connection.request(subject, body, timeout, headers), timeout);
    let answer: (T & { error?: ApiError }) | null;
    try {
      answer = reply.json();
    } catch {
      throw notJetStream(subject);
    }
    if (!answer) throw notJetStream(subject);
    if (answer.error && (expected === undefined || answer.error.err_code !== expected))
      throw fromApiError(answer.error);
    return answer;
  }
}

export function notJetStream(subject: string): BrokerError {
  return new BrokerError('no-responders', `a subscriber that is not a stream answered on ${subject}`);
}
