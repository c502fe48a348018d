import type { NatsConnection } from '@nats-io/transport-node';
import { Logger } from '@nestjs/common';
import { ClientProxy, type NatsRecord, type ReadPacket, type WritePacket } from '@nestjs/microservices';
import { defer, mergeMap, Observable } from 'rxjs';
import { refuseIfAny } from '../core/errors.js';
import { Contract, ContractSubject, IS_CONTRACT, type MessageSubject } from '../features/contracts/contract.js';
import { PublishError, type PublishResult } from '../features/publishing/publish-error.js';
import { unpack, type Unpacked } from '../features/requests/record.js';
import { RequestError } from '../features/requests/request-error.js';
import type { JetStreamStatus } from '../core/runtime/engine.js';
import { logText } from '../core/logging/log-entry.js';
import type { JetStreamEvents } from '../core/logging/notifier.js';
import * as check from '../util/check.js';
import { type Duration, toMillis } from '../util/duration.js';
import { messageOf, toError } from '../util/error-text.js';
import { show } from '../util/text.js';
import { HostLink } from './client-hosts.js';

/**
 * The `options` of a `JetStreamClientProxy` in `ClientsModule`. The client uses the connection of `JetStreamModule`.
 */
export interface JetStreamClientOptions {
  /** How long `send` waits for the first reply, and for each later one. Default: the module's `requests.timeout`. */
  timeout?: Duration;
  /** Headers for every message. A `NatsRecord`'s own headers override them. */
  headers?: Readonly<Record<string, string>>;
}

const checkOptions = check.object({
  timeout: check.duration(1),
  headers: check.isSecret('an object', check.isObject),
});

/**
 * Nest's `ClientProxy` on the connection of `JetStreamModule`. Inject it, or register it under a name.
 *
 * @example
 * ClientsModule.register([{ name: 'STOCK', customClass: JetStreamClientProxy, options: { timeout: '2s' } }]);
 *
 * const level = await firstValueFrom(this.client.send<number>('stock.level', { sku }));
 * await firstValueFrom(this.client.emit('orders.42.placed', order));
 */
export class JetStreamClientProxy extends ClientProxy<JetStreamEvents> {
  readonly #link = new HostLink(this);
  readonly #timeout: number | undefined;
  readonly #headers: JetStreamClientOptions['headers'];

  constructor(options: JetStreamClientOptions = {}) {
    super();
    refuseIfAny(checkOptions(options, 'options').map((problem) => `JetStreamClientProxy: ${problem}`));
    this.#timeout = options.timeout === undefined ? undefined : toMillis(options.timeout);
    this.#headers = options.headers;
  }

  /** The status of the module's connection. */
  override get status(): Observable<JetStreamStatus> {
    return defer(() => this.#link.find()).pipe(mergeMap(({ server }) => server.status));
  }

  /** Resolves once the module is connected, or at once with `connect: 'background'`. There is no need to call it. */
  async connect(): Promise<void> {
    const { engine } = (await this.#link.find()).assembly;
    // Applications await this in a bootstrap hook, where an outage must not fail a start in the background.
    if (!engine.backgroundStart) await engine.ready();
  }

  /** Does nothing, because the connection closes with the application. */
  close(): void {}

  /** Listens for one of the transport's events. */
  override on<Event extends keyof JetStreamEvents, Listener extends JetStreamEvents[Event] = JetStreamEvents[Event]>(
    event: Event,
    listener: Listener,
  ): void {
    this.#link.find().then(
      ({ server }) => server.on(event, listener),
      (error: unknown) => this.#report(error),
    );
  }

  /** Returns the NATS client's `NatsConnection`, like `JetStreamServer.unwrap`. */
  unwrap<T = NatsConnection>(): T {
    const host = this.#link.current;
    if (!host) throw new Error('There is no NATS connection yet. Call unwrap() once the application has started.');
    return host.server.unwrap<T>();
  }

  /**
   * Sends a request over core NATS each time the Observable is subscribed to, and emits the replies. It fails with the
   * handler's error reply, or with a `RequestError`.
   *
   * @param pattern A subject, an object pattern, or a contract's `subject()`, whose schema then checks the payload.
   * @param data The payload, or a `NatsRecord` with the payload and its headers.
   */
  override send<Result = unknown, Input = unknown>(
    pattern: MessageSubject<Input> | NonNullable<unknown> | null | undefined,
    data: NoInfer<Input | NatsRecord<Input>>,
  ): Observable<Result> {
    const request = new Observable<Result>((observer) =>
      this.publish({ pattern, data }, this.createObserver(observer)),
    );
    return this.#link.current ? request : defer(() => this.#link.find()).pipe(mergeMap(() => request));
  }

  /**
   * Publishes to JetStream immediately, even without a subscriber, and emits the `PublishResult` when the server has
   * stored the message. It fails with a `PublishError`, which goes to `onError` if there is no subscriber.
   *
   * @param pattern A subject, an object pattern, or a contract's `subject()`, whose schema then checks the payload.
   * @param data The payload, or a `NatsRecord` with the payload and its headers.
   */
  override emit<Result = PublishResult, Input = unknown>(
    pattern: MessageSubject<Input> | NonNullable<unknown> | null | undefined,
    data: NoInfer<Input | NatsRecord<Input>>,
  ): Observable<Result> {
    const stored = this.dispatchEvent<Result>({ pattern, data });
    let subscribers = 0;
    stored.catch((error: unknown) => subscribers === 0 && this.#report(error));
    return new Observable<Result>((observer) => {
      subscribers++;
      defer(() => stored).subscribe(observer);
      return () => subscribers--;
    });
  }

  /** Sends one request. `send` calls it. */
  protected publish(
    { pattern, data }: ReadPacket<unknown>,
    callback: (packet: WritePacket<unknown>) => void,
  ): () => void {
    const { requester, assembly } = this.#link.current!;
    if (pattern instanceof Contract) throw new RequestError('invalid', pattern.template, IS_CONTRACT);
    const contract = pattern instanceof ContractSubject ? pattern.contract : undefined;
    const subject = contract ? String(pattern) : this.normalizePattern(pattern as string);
    const timeout = this.#timeout ?? assembly.settings.requests.timeout;
    const { payload, headers } = this.#unpack(
      data,
      (cause) => new RequestError('invalid', subject, cause.message, cause),
    );
    return requester.send({ pattern, subject, contract, payload, headers, timeout }, callback);
  }

  /** Publishes one event. `emit` calls it. */
  protected async dispatchEvent<Result = PublishResult>({ pattern, data }: ReadPacket<unknown>): Promise<Result> {
    const isTyped = pattern instanceof ContractSubject || pattern instanceof Contract;
    const subject = isTyped ? (pattern as MessageSubject) : this.normalizePattern(pattern as string);
    const { payload, headers } = this.#unpack(
      data,
      (cause) => new PublishError('invalid', `Cannot publish to ${show(subject)}: ${cause.message}`, { cause }),
    );
    // A known host is used without `await`, so that an application that closes right after `emit` waits for this
    // publish.
    const { publisher } = this.#link.current ?? (await this.#link.find());
    return (await publisher.publish(subject, payload, { headers })) as Result;
  }

  #unpack(data: unknown, invalid: (cause: Error) => Error): Unpacked {
    try {
      return unpack(data, this.#headers);
    } catch (error) {
      throw invalid(toError(error));
    }
  }

  #report(error: unknown): void {
    const notifier = this.#link.current?.assembly.context.notifier;
    if (notifier) notifier.report(toError(error), { source: 'client' });
    else new Logger('JetStream').error(logText(messageOf(error)));
  }
}
