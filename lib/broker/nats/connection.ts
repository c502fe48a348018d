import {
  AuthorizationError,
  connect,
  InvalidArgumentError,
  type Msg,
  type MsgHdrs,
  type NatsConnection,
  type NodeConnectionOptions,
  PermissionViolationError,
  UserAuthenticationExpiredError,
} from '@nats-io/transport-node';
import { setImmediate as nextTurn } from 'node:timers/promises';
import { inspect } from 'node:util';
import { finishesWithin, pauseAfter, sleep, systemClock } from '../../util/clock.js';
import { messageOf } from '../../util/error-text.js';
import { retryPaced, TRY_AGAIN } from '../../util/retry.js';
import { BrokerError, type ConnectionListener } from '../broker.js';
import { headersFrom } from '../headers.js';
import { clientOptions, describeServers } from './client-options.js';
import { toBrokerError } from './failures.js';
import type { AckBatch } from './ack-batch.js';
import { Requests } from './requests.js';

/** How long start-up keeps trying to connect to a server that is not there yet. */
const FIRST_CONNECT_TIMEOUT = 5000;
const FLUSH_TIMEOUT = 1000;
/** A client that closes sooner than this after connecting counts as a failed try. */
const STABLE_AFTER = 5000;

/** A NATS connection that creates a new client whenever the current client closes. */
export class Connection {
  serverVersion = '';
  maxPayload = 0;
  domain: string | undefined;
  /** Called for each publish that the server denied. */
  onDenied: ((error: BrokerError, subject: string) => void) | undefined;
  // These three hold credentials. Unlike `private` fields, `#` fields are hidden from util.inspect and JSON.stringify.
  readonly #options: NodeConnectionOptions;
  #nats: NatsConnection | undefined;
  #requests: Requests | undefined;
  private readonly endOfTurnCallbacks: (() => void)[] = [];
  private up = false;
  /** The subjects that `mayPublish` is testing, each with its pending answer and whether it was denied so far. */
  private readonly probes = new Map<string, { readonly answer: Promise<boolean>; isDenied: boolean }>();
  /** How many clients in a row closed soon after they connected. */
  private earlyCloses = 0;
  private readonly watchers = new Set<(up: boolean) => void>();
  private readonly closing = new AbortController();

  constructor(options: NodeConnectionOptions) {
    this.#options = options;
  }

  /** Keeps util.inspect from calling the getters that return the client. */
  [inspect.custom](): string {
    return `Connection { ${describeServers(this.#options)} }`;
  }

  get inboxPrefix(): string | undefined {
    return this.#options.inboxPrefix;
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

  async open(listener: ConnectionListener): Promise<void> {
    const deadline = this.#options.waitOnFirstConnect ? Infinity : systemClock.now() + FIRST_CONNECT_TIMEOUT;
    this.watch((up) => (up ? listener.connected() : listener.disconnected()));
    await this.connectWithRetries(listener, (error) => isPermanent(error) || systemClock.now() > deadline);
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

  /**
   * Tests the permission by publishing a message that has no effect: it expects a stream name that cannot exist, it
   * names no consumer's sequence, and it is not a valid API request. Never test an API subject that accepts an empty
   * request, such as a purge, because the server would carry it out.
   */
  mayPublish(nats: NatsConnection, subject: string): Promise<boolean> {
    // Callers share one probe, because the server's refusal does not say which publish it refers to.
    if (!this.probes.has(subject)) {
      const answer = this.probe(nats, subject).finally(() => this.probes.delete(subject));
      this.probes.set(subject, { answer, isDenied: false });
    }
    return this.probes.get(subject)!.answer;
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

  private async probe(nats: NatsConnection, subject: string): Promise<boolean> {
    nats.publish(subject, '+WPI', { headers: headersFrom([['Nats-Expected-Stream', ['.']]]) });
    await nats.flush();
    // A refusal arrives before the flush's answer, but reaches `followStatus` a few promise ticks later.
    await nextTurn();
    return !this.probes.get(subject)!.isDenied;
  }

  private async connectWithRetries(listener: ConnectionListener, givesUp: (error: unknown) => boolean): Promise<void> {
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
        this.adopt(nats, listener);
        return true;
      } catch (error) {
        const problem = this.describe(error);
        if (givesUp(error)) throw new BrokerError('unavailable', problem);
        if (problem !== lastProblem) listener.failed(new Error(problem));
        lastProblem = problem;
        return TRY_AGAIN;
      }
    };
    const isConnected = await retryPaced(systemClock, tryToConnect, signal);
    if (!isConnected) throw closedError();
  }

  private adopt(nats: NatsConnection, listener: ConnectionListener): void {
    this.#nats = nats;
    this.#requests = new Requests(nats, this.inboxPrefix);
    void this.followStatus(nats, listener);
    void this.replaceWhenClosed(nats, listener);
    this.setConnected(true);
  }

  private async followStatus(nats: NatsConnection, listener: ConnectionListener): Promise<void> {
    for await (const status of nats.status()) {
      if (status.type === 'disconnect') this.setConnected(false);
      else if (status.type === 'reconnect') this.setConnected(true);
      else if (status.type === 'error') this.serverRefused(status.error, listener);
    }
  }

  private serverRefused(error: Error, listener: ConnectionListener): void {
    if (error instanceof PermissionViolationError) {
      this.#requests?.fail(toBrokerError(error), error.subject);
      if (error.operation === 'publish') this.onDenied?.(toBrokerError(error), error.subject);
      const probe = error.operation === 'publish' && this.probes.get(error.subject);
      if (probe) {
        probe.isDenied = true;
        return;
      }
    }
    listener.failed(error);
  }

  private async replaceWhenClosed(nats: NatsConnection, listener: ConnectionListener): Promise<void> {
    const connectedAt = systemClock.now();
    const cause = await nats.closed();
    if (this.closing.signal.aborted) return;
    this.setConnected(false);
    listener.failed(new Error(`The NATS connection closed${cause ? ` (${cause.message})` : ''}; opening a new one.`));
    this.earlyCloses = systemClock.now() - connectedAt < STABLE_AFTER ? this.earlyCloses + 1 : 1;
    await sleep(systemClock, pauseAfter(this.earlyCloses + 1), this.closing.signal);
    // This call retries without limit, so it fails only when the application is closing.
    await Promise.allSettled([this.connectWithRetries(listener, () => false)]);
  }

  private setConnected(up: boolean): void {
    if (up === this.up || this.closing.signal.aborted) return;
    this.up = up;
    if (!up) this.#requests?.fail(new BrokerError('unavailable', 'the connection was lost'));
    const info = this.#nats?.info;
    if (up && info) {
      this.serverVersion = info.version;
      this.maxPayload = info.max_payload;
      // The client's type leaves this field out.
      this.domain = (info as { domain?: string }).domain;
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
