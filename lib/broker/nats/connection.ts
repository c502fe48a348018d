import {
  AuthorizationError,
  connect,
  InvalidArgumentError,
  type Msg,
  type MsgHdrs,
  type NatsConnection,
  type NatsConnectionImpl,
  type NodeConnectionOptions,
  PermissionViolationError,
  UserAuthenticationExpiredError,
} from '@nats-io/transport-node';
import { inspect } from 'node:util';
import { finishesWithin, pauseAfter, sleep, systemClock } from '../../util/clock.js';
import { messageOf } from '../../util/error-text.js';
import { retryPaced, TRY_AGAIN } from '../../util/retry.js';
import { prefixOf, translate } from '../address.js';
import { BrokerError, type ConnectionListener } from '../broker.js';
import { MAX_OPEN_PULLS } from '../limits.js';
import { clientOptions, describeServers } from './client-options.js';
import { toBrokerError } from './failures.js';
import type { AckBatch } from './ack-batch.js';
import { PermissionProbes } from './permission-probes.js';
import { Requests } from './requests.js';
import { awaitAccountInfo, type Info } from './server-info.js';
import { SubscriptionLimit } from './subscription-limit.js';
import { closeUnansweredSockets } from './unanswered-sockets.js';

/** How long start-up keeps trying to connect to a server that is not there yet. */
const FIRST_CONNECT_TIMEOUT = 5000;
const FLUSH_TIMEOUT = 1000;
/** A client that closes sooner than this after connecting counts as a failed try. */
const STABLE_AFTER = 5000;

/** A NATS connection that creates a new client whenever the current client closes. */
export class Connection {
  serverVersion = '';
  maxOpenPulls = MAX_OPEN_PULLS;
  /** The JetStream domain of the connected server. */
  domain: string | undefined;
  readonly probes = new PermissionProbes();
  readonly subscriptionLimit: SubscriptionLimit;
  /** Called for each publish that the server denied. */
  onDenied: ((error: BrokerError, subject: string) => void) | undefined;
  // These three hold credentials. Unlike `private` fields, `#` fields are hidden from util.inspect and JSON.stringify.
  readonly #options: NodeConnectionOptions;
  #nats: NatsConnection | undefined;
  #requests: Requests | undefined;
  private readonly endOfTurnCallbacks: (() => void)[] = [];
  private up = false;
  private listener: ConnectionListener | undefined;
  private opening: Promise<void> | undefined;
  private lastInfo: Info | undefined;
  /** False from a disconnect until the next server has sent the INFO for the account. */
  private hasAccountInfo = false;
  /** How many clients in a row closed soon after they connected. */
  private earlyCloses = 0;
  private readonly watchers = new Set<(up: boolean) => void>();
  private readonly closing = new AbortController();

  constructor(options: NodeConnectionOptions) {
    this.#options = options;
    this.subscriptionLimit = new SubscriptionLimit(options.inboxPrefix);
  }

  /** Keeps util.inspect from calling the getters that return the client. */
  [inspect.custom](): string {
    return `Connection { ${describeServers(this.#options)} }`;
  }

  get inboxPrefix(): string | undefined {
    return this.#options.inboxPrefix;
  }

  /** The smallest `max_payload` of the server, the account and the user, as last announced. 0 before connecting. */
  get maxPayload(): number {
    return this.info?.max_payload ?? 0;
  }

  /** The name of the connection's account. Older servers do not send it. */
  get account(): string | undefined {
    return this.info?.remote_account;
  }

  /** The client, whether or not it is connected just now. */
  get client(): NatsConnection | undefined {
    return this.#nats;
  }

  /** The client, only while it is connected. Write only to this one, because a disconnected client drops writes. */
  get live(): NatsConnection | undefined {
    return this.up && !this.#nats?.isClosed() && !this.#nats?.isDraining() ? this.#nats : undefined;
  }

  /** The error that explains why there is no live client. */
  get notConnectedError(): BrokerError {
    return this.closing.signal.aborted ? closedError() : new BrokerError('unavailable', 'not connected to NATS');
  }

  /** Calls the watcher on each disconnect and reconnect, until the returned function is called. */
  watch(watcher: (up: boolean) => void): () => void {
    this.watchers.add(watcher);
    return () => this.watchers.delete(watcher);
  }

  /** Connects. A repeated call replaces the listener, and connects again only if the earlier call has failed. */
  async open(listener: ConnectionListener): Promise<void> {
    const previous = this.listener;
    this.listener = listener;
    if (!previous) this.watch((up) => (up ? this.listener!.connected() : this.listener!.disconnected()));
    else if (this.up && previous !== listener) listener.connected();
    const deadline = this.#options.waitOnFirstConnect ? Infinity : systemClock.now() + FIRST_CONNECT_TIMEOUT;
    try {
      await (this.opening ??= this.connectWithRetries((error) => isPermanent(error) || systemClock.now() > deadline));
    } catch (error) {
      this.opening = undefined;
      throw error;
    }
  }

  /** Sends a request. Call it only while the connection is live. */
  request(subject: string, body: Uint8Array | string, timeout: number, headers?: MsgHdrs): Promise<Msg> {
    return this.#requests!.send(subject, body, timeout, headers);
  }

  /** Call it only while the connection is live. */
  sendAcks(acks: AckBatch, asking: 'each' | 'ends', timeout: number): Promise<unknown> {
    return this.#requests!.sendAcks(acks, asking, timeout);
  }

  /** Runs all such callbacks together at the end of this event loop turn, so that they share one socket write. */
  atEndOfTurn(callback: () => void): void {
    if (this.endOfTurnCallbacks.push(callback) > 1) return;
    setImmediate(() => {
      for (const queued of this.endOfTurnCallbacks.splice(0)) queued();
    });
  }

  /** Returns the live client. If disconnected, it waits up to the timeout for a reconnect. */
  async whenLive(timeout: number): Promise<NatsConnection> {
    let unwatch = (): void => {};
    if (!this.live && !this.closing.signal.aborted) {
      await finishesWithin(systemClock, timeout, new Promise((resolve) => (unwatch = this.watch(resolve))));
      unwatch();
    }
    if (this.live) return this.live;
    throw this.notConnectedError;
  }

  async close(): Promise<void> {
    const live = this.live;
    this.closing.abort();
    this.up = false;
    for (const watcher of this.watchers) watcher(false);
    // The transport's own writes are already confirmed. The flush is for what users wrote through `unwrap()`.
    if (live) await Promise.allSettled([finishesWithin(systemClock, FLUSH_TIMEOUT, live.flush())]);
    this.#requests?.fail(closedError());
    await this.#nats?.close();
  }

  private get info(): Info | undefined {
    if (this.hasAccountInfo) this.lastInfo = this.#nats?.info ?? this.lastInfo;
    return this.lastInfo;
  }

  private async connectWithRetries(givesUp: (error: unknown) => boolean): Promise<void> {
    closeUnansweredSockets();
    let lastProblem = '';
    const { signal } = this.closing;
    const tryToConnect = async (): Promise<boolean | typeof TRY_AGAIN> => {
      if (signal.aborted) return false;
      try {
        const nats = await connect(clientOptions(this.#options));
        if (signal.aborted) {
          await nats.close();
          return false;
        }
        await this.adopt(nats);
        return !signal.aborted;
      } catch (error) {
        const problem = this.describe(error);
        if (givesUp(error)) throw new BrokerError('unavailable', problem);
        if (problem !== lastProblem) this.listener?.failed(new Error(problem));
        lastProblem = problem;
        return TRY_AGAIN;
      }
    };
    const isConnected = await retryPaced(systemClock, tryToConnect, signal);
    if (!isConnected) throw closedError();
  }

  private async adopt(nats: NatsConnection): Promise<void> {
    this.#nats = nats;
    this.#requests = new Requests(nats, this.inboxPrefix);
    void this.followStatus(nats);
    void this.replaceWhenClosed(nats);
    await this.connected(nats);
  }

  private async connected(nats: NatsConnection): Promise<void> {
    this.lastInfo ??= nats.info;
    this.setConnected(true);
    await awaitAccountInfo(nats);
    this.hasAccountInfo = this.up;
    this.lastInfo = this.info;
  }

  private async followStatus(nats: NatsConnection): Promise<void> {
    for await (const status of nats.status()) {
      if (status.type === 'disconnect') this.setConnected(false);
      else if (status.type === 'reconnect') void this.connected(nats);
      else if (status.type === 'error') this.serverRefused(nats, status.error);
    }
  }

  private serverRefused(nats: NatsConnection, error: Error): void {
    if (error instanceof PermissionViolationError && error.operation === 'publish') {
      // The server removes its own domain from a subject before it checks the permission, and names what is left.
      const subjects = new Set([error.subject, translate(error.subject, prefixOf({ domain: this.domain }))]);
      if ([...subjects].map((subject) => this.publishDenied(nats, error, subject)).includes(true)) return;
    }
    const reported = this.subscriptionLimit.explain(error);
    if (reported) this.listener?.failed(reported);
  }

  /** Fails whatever waits for an answer on that subject. Returns true if that includes a probe. */
  private publishDenied(nats: NatsConnection, error: PermissionViolationError, subject: string): boolean {
    this.#requests?.fail(toBrokerError(error), subject);
    this.onDenied?.(toBrokerError(error), subject);
    if (subject !== error.subject) {
      // The client fails its own requests only if the server names the subject that they were sent to.
      const requests = (nats as NatsConnectionImpl).protocol.muxSubscriptions.all();
      for (const request of requests) if (request.requestSubject === subject) request.resolver(error, {} as Msg);
    }
    return this.probes.denied(subject);
  }

  private async replaceWhenClosed(nats: NatsConnection): Promise<void> {
    const connectedAt = systemClock.now();
    const cause = await nats.closed();
    if (this.closing.signal.aborted) return;
    this.setConnected(false);
    this.listener?.failed(
      new Error(`The NATS connection closed${cause ? ` (${cause.message})` : ''}; opening a new one.`),
    );
    this.earlyCloses = systemClock.now() - connectedAt < STABLE_AFTER ? this.earlyCloses + 1 : 1;
    await sleep(systemClock, pauseAfter(this.earlyCloses + 1), this.closing.signal);
    // This call retries without limit, so it fails only when the application is closing.
    await Promise.allSettled([this.connectWithRetries(() => false)]);
  }

  private setConnected(up: boolean): void {
    if (up === this.up || this.closing.signal.aborted) return;
    this.up = up;
    this.hasAccountInfo = false;
    if (!up) this.#requests?.fail(new BrokerError('unavailable', 'the connection was lost'));
    const info: Info | undefined = this.#nats?.info;
    if (up && info) {
      this.serverVersion = info.version;
      this.domain = info.domain;
    }
    for (const watcher of this.watchers) watcher(up);
  }

  private describe(error: unknown): string {
    const fix = isPermanent(error)
      ? 'Check the `connection` option and its credentials.'
      : 'Check that the server runs and that `connection.servers` names it.';
    const reason = messageOf(error).replace(/[^\s/'"]+@/g, '') || 'no answer';
    return `Could not connect to NATS at ${describeServers(this.#options)}: ${reason}. ${fix}`;
  }
}

function isPermanent(error: unknown): boolean {
  return [AuthorizationError, UserAuthenticationExpiredError, InvalidArgumentError].some(
    (type) => error instanceof type,
  );
}

function closedError(): BrokerError {
  return new BrokerError('closed', 'the application has closed its NATS connection');
}
