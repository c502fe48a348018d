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
import { BrokerError, type ConnectionListener } from '../broker.js';
import { headersFrom } from '../headers.js';
import { clientOptions, describeServers } from './client-options.js';
import { toBrokerError } from './failures.js';
import { Requests } from './requests.js';

/** How long start-up keeps dialling a server that is not there yet. */
const FIRST_CONNECT_PATIENCE = 5000;
const FLUSH_TIMEOUT = 1000;
/** A client that closes sooner than this after connecting counts as a failed try. */
const STABLE_AFTER = 5000;

/** A NATS connection that is made again whenever the client gives it up. */
export class Connection {
  serverVersion = '';
  maxPayload = 0;
  domain: string | undefined;
  /** Told of each publish that the server denied. */
  onDenied: ((error: BrokerError, subject: string) => void) | undefined;
  // These three hold credentials. Unlike `private` fields, `#` fields are hidden from util.inspect and JSON.stringify.
  readonly #options: NodeConnectionOptions;
  #nats: NatsConnection | undefined;
  #requests: Requests | undefined;
  private readonly turnTakers: (() => void)[] = [];
  private up = false;
  /** The subjects being tried by `mayPublish`, each with the answer to come and whether it was denied so far. */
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

  /** The client, while it is connected. What is written at other times is dropped, so nothing should be. */
  get live(): NatsConnection | undefined {
    return this.up && !this.#nats?.isClosed() && !this.#nats?.isDraining() ? this.#nats : undefined;
  }

  /** Why there is no live client. */
  get absence(): BrokerError {
    return this.closing.signal.aborted ? closedError() : new BrokerError('unavailable', 'not connected to NATS');
  }

  /** Tells of each loss and return of the connection, until the returned function is called. */
  watch(watcher: (up: boolean) => void): () => void {
    this.watchers.add(watcher);
    return () => this.watchers.delete(watcher);
  }

  async open(listener: ConnectionListener): Promise<void> {
    const deadline = this.#options.waitOnFirstConnect ? Infinity : systemClock.now() + FIRST_CONNECT_PATIENCE;
    this.watch((up) => (up ? listener.connected() : listener.disconnected()));
    await this.dial(listener, (error) => isPermanent(error) || systemClock.now() > deadline);
  }

  /** For while the connection is live. */
  request(subject: string, body: Uint8Array | string, timeout: number, headers?: MsgHdrs): Promise<Msg> {
    return this.#requests!.send(subject, body, timeout, headers);
  }

  /** All who ask are called in one go at the end of this turn of the event loop, so that they share one write. */
  atEndOfTurn(callback: () => void): void {
    if (this.turnTakers.push(callback) > 1) return;
    setImmediate(() => {
      for (const take of this.turnTakers.splice(0)) take();
    });
  }

  /** The live client, waiting a bounded time for the connection to return. */
  async whenLive(patience: number): Promise<NatsConnection> {
    let unwatch = (): void => {};
    if (!this.live && !this.closing.signal.aborted) {
      await finishesWithin(systemClock, patience, new Promise((resolve) => (unwatch = this.watch(resolve))));
      unwatch();
    }
    if (this.live) return this.live;
    throw this.absence;
  }

  /**
   * Publishes a message that has no effect: no stream has the name that it expects, no consumer its sequence, and it is
   * no valid request. Never ask about an API subject whose request may be empty, such as a purge: that would be done.
   */
  mayPublish(nats: NatsConnection, subject: string): Promise<boolean> {
    // Callers share one probe, as the server's refusal does not say which publish it is for.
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
    // All that matters was confirmed by now. The flush is for what users wrote through `unwrap()`.
    if (live) await Promise.allSettled([finishesWithin(systemClock, FLUSH_TIMEOUT, live.flush())]);
    this.#requests?.fail(closedError());
    await this.#nats?.close();
  }

  private async probe(nats: NatsConnection, subject: string): Promise<boolean> {
    nats.publish(subject, '+WPI', { headers: headersFrom([['Nats-Expected-Stream', ['.']]]) });
    await nats.flush();
    // A refusal comes before the flush's answer, but reaches `follow` a few promise ticks later.
    await nextTurn();
    return !this.probes.get(subject)!.isDenied;
  }

  private async dial(listener: ConnectionListener, givesUp: (error: unknown) => boolean): Promise<void> {
    let lastProblem = '';
    for (let failures = 1; !this.closing.signal.aborted; failures++) {
      try {
        const nats = await connect(clientOptions(this.#options));
        if (!this.closing.signal.aborted) return this.adopt(nats, listener);
        await nats.close();
      } catch (error) {
        const problem = this.describe(error);
        if (givesUp(error)) throw new BrokerError('unavailable', problem);
        if (problem !== lastProblem) listener.failed(new Error(problem));
        lastProblem = problem;
        await sleep(systemClock, pauseAfter(failures), this.closing.signal);
      }
    }
    throw closedError();
  }

  private adopt(nats: NatsConnection, listener: ConnectionListener): void {
    this.#nats = nats;
    this.#requests = new Requests(nats, this.inboxPrefix);
    void this.follow(nats, listener);
    void this.replaceWhenClosed(nats, listener);
    this.setUp(true);
  }

  private async follow(nats: NatsConnection, listener: ConnectionListener): Promise<void> {
    for await (const status of nats.status()) {
      if (status.type === 'disconnect') this.setUp(false);
      else if (status.type === 'reconnect') this.setUp(true);
      else if (status.type === 'error') this.serverRefused(status.error, listener);
    }
  }

  private serverRefused(error: Error, listener: ConnectionListener): void {
    if (error instanceof PermissionViolationError) {
      this.#requests?.fail(toBrokerError(error), error.subject);
      if (error.operation === 'publish') this.onDenied?.(toBrokerError(error), error.subject);
      const probe = error.operation === 'publish' && this.probes.get(error.subject);
      if (probe) return void (probe.isDenied = true);
    }
    listener.failed(error);
  }

  private async replaceWhenClosed(nats: NatsConnection, listener: ConnectionListener): Promise<void> {
    const connectedAt = systemClock.now();
    const cause = await nats.closed();
    if (this.closing.signal.aborted) return;
    this.setUp(false);
    listener.failed(new Error(`The NATS connection closed${cause ? ` (${cause.message})` : ''}; making a new one.`));
    this.earlyCloses = systemClock.now() - connectedAt < STABLE_AFTER ? this.earlyCloses + 1 : 1;
    await sleep(systemClock, pauseAfter(this.earlyCloses + 1), this.closing.signal);
    // It never gives up, so it only fails because the application is closing.
    await Promise.allSettled([this.dial(listener, () => false)]);
  }

  private setUp(up: boolean): void {
    if (up === this.up || this.closing.signal.aborted) return;
    this.up = up;
    if (!up) this.#requests?.fail(new BrokerError('unavailable', 'the connection was lost'));
    const info = this.#nats?.info;
    if (up && info) [this.serverVersion, this.maxPayload] = [info.version, info.max_payload];
    // The client's type leaves this field out.
    if (up && info) this.domain = (info as { domain?: string }).domain;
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
