import { type JetStreamManager, jetstreamManager } from '@nats-io/jetstream';
import type { NatsConnection } from '@nats-io/transport-node';
import { systemClock } from '../../util/clock.js';
import { clamp } from '../../util/duration.js';
import { domainIn, type JetStreamAddress, LOCAL_API, prefixOf, translate } from '../address.js';
import { BrokerError, failedWith } from '../broker.js';
import type { MessageHeaders } from '../headers.js';
import { AckForms, isAckSubject } from './ack-forms.js';
import type { Connection } from './connection.js';
import { type ApiError, fromApiError, toBrokerError } from './failures.js';

/** Bounds both the wait for a lost connection and the wait for an answer. */
const REQUEST_TIMEOUT = 5000;
/** How long after the first try `inspect` sends its request again, if there is no answer yet. */
const RESEND_AFTER = [1000, 3000];

interface RequestOptions {
  readonly headers?: MessageHeaders | undefined;
  readonly timeout?: number | undefined;
  /** An error code that is a normal answer. It is not thrown, because a stack trace costs more than the request. */
  readonly expected?: number;
}

/**
 * Sends requests to one JetStream system. Only `inspect` sends one more than once. A failure is a `BrokerError`.
 * Callers pass logical subjects, `$JS.API...` and `$KV...`, and this class translates them for the system's domain or
 * API prefix.
 */
export class JetStreamApi {
  readonly prefix: string;
  readonly isRemote: boolean;
  readonly ackForms = new AckForms(this, (subject) => this.probe(subject));
  /** The domain, once the prefix or the system itself has told it. */
  private named: { readonly domain?: string | undefined } | undefined;

  constructor(
    readonly connection: Connection,
    address: JetStreamAddress | undefined,
  ) {
    this.prefix = prefixOf(address);
    this.isRemote = this.prefix !== LOCAL_API;
    const domain = domainIn(this.prefix);
    this.named = domain ? { domain } : undefined;
  }

  get domain(): string | undefined {
    return (this.named ?? this.connection).domain;
  }

  /** Asks for the domain, once, if the prefix does not name it. If the user may not ask, it takes the server's. */
  async learnDomain(): Promise<void> {
    if (!this.isRemote || this.named) return;
    const subject = `${LOCAL_API}.INFO`;
    try {
      const info = (await this.mayPublish(subject)) ? await this.request<{ domain?: string }>(subject, '') : undefined;
      this.named = { domain: (info ?? this.connection).domain };
    } catch (error) {
      // Nothing answers if the account does not import the subject.
      if (!failedWith(error, 'no-responders')) throw error;
      this.named = { domain: this.connection.domain };
    }
  }

  /** Returns the subject on which a logical subject is sent. */
  translate(subject: string): string {
    return translate(subject, this.prefix);
  }

  mayPublish(subject: string): Promise<boolean> {
    return isAckSubject(subject) ? this.ackForms.mayAck(subject) : this.probe(this.translate(subject));
  }

  async call<T>(work: (nats: NatsConnection) => Promise<T>, timeout = REQUEST_TIMEOUT): Promise<T> {
    try {
      return await work(this.connection.live ?? (await this.connection.whenLive(timeout)));
    } catch (error) {
      throw this.withAddress(toBrokerError(error));
    }
  }

  manage<T>(work: (manager: JetStreamManager) => Promise<T>): Promise<T> {
    const options = { apiPrefix: this.prefix, checkAPI: false, timeout: REQUEST_TIMEOUT };
    return this.call(async (nats) => work(await jetstreamManager(nats, options)));
  }

  /**
   * Like `manage`, for a request that reads the state of one stream or consumer. A cluster drops such a request if it
   * arrives just after an election, so it is sent again within the same timeout, and the first answer counts.
   */
  inspect<T>(read: (manager: JetStreamManager) => Promise<T>): Promise<T> {
    return this.manage((manager) => {
      let cancels: (() => void)[] = [];
      return new Promise<T>((resolve, reject) => {
        const send = (): void => void read(manager).then(resolve, reject);
        cancels = RESEND_AFTER.map((delay) => systemClock.after(delay, send));
        send();
      }).finally(() => cancels.forEach((cancel) => cancel()));
    });
  }

  /** Sends a request that JetStream answers with JSON. */
  async request<T>(
    subject: string,
    body: Uint8Array | string,
    { headers, timeout: wantedTimeout = REQUEST_TIMEOUT, expected }: RequestOptions = {},
  ): Promise<T> {
    const timeout = clamp(Math.ceil(wantedTimeout), 1, REQUEST_TIMEOUT);
    const sent = this.translate(subject);
    const reply = await this.call(() => this.connection.request(sent, body, timeout, headers), timeout);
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

  private probe(subject: string): Promise<boolean> {
    return this.call((nats) => this.connection.probes.mayPublish(nats, subject));
  }

  /** Names the domain or the prefix if nothing answers there, because a wrong one looks like JetStream being off. */
  private withAddress(error: BrokerError): BrokerError {
    const { failure, message } = error;
    if (!this.isRemote || failure !== 'no-responders' || !message.includes(` ${this.prefix}.`)) return error;
    const domain = domainIn(this.prefix);
    const where = domain ? `in the JetStream domain ${domain}` : `under the API prefix ${this.prefix}`;
    return new BrokerError(failure, `${message}, ${where}`);
  }
}

export function notJetStream(subject: string): BrokerError {
  return new BrokerError('no-responders', `a subscriber that is not a stream answered on ${subject}`);
}
