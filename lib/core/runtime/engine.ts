import type { HeldMessage } from '../delivery/held-message.js';
import type { Responder } from '../../features/requests/responder.js';
import { finishesWithin } from '../../util/clock.js';
import { formatDuration } from '../../util/duration.js';
import { type Prepared, provisionRoutes, provisionStreams } from './provisioning.js';
import { RedriveWatch } from '../../features/dead-letters/redrives.js';
import type { Route } from './route.js';
import type { Runner } from './runner.js';
import type { Services } from './services.js';
import type { Work } from './worker.js';

/** What `JetStreamServer.status` emits. */
export type JetStreamStatus = 'connected' | 'disconnected' | 'draining' | 'closed';

/** Aborted handlers get this long to return, so that their messages can be handed back and not wait out `ackWait`. */
const ABORT_GRACE = 1000;

/** @internal One application's life on NATS: connect, provision, work, drain, close. Each step happens once. */
export class Engine {
  onStatus: (status: JetStreamStatus) => void = () => {};
  status: JetStreamStatus | undefined;
  private responder: Responder | undefined;
  private isUp = false;
  private connecting: Promise<void> | undefined;
  private preparing: Promise<void> | undefined;
  private serving: Promise<void> | undefined;
  private draining: Promise<void> | undefined;
  private closing: Promise<void> | undefined;
  private prepared: readonly Prepared[] = [];
  private readonly workers: Runner[] = [];
  private redrives: RedriveWatch | undefined;
  private readonly beforeClose: (() => Promise<void>)[] = [];

  constructor(readonly services: Services) {}

  /** Those of this process's handlers. */
  get consumers(): readonly Prepared[] {
    return this.prepared;
  }

  get isConnected(): boolean {
    return this.isUp;
  }

  get unsettled(): HeldMessage[] {
    return this.workers.flatMap((worker) => worker.unsettled);
  }

  /** Makes this process treat a redelivery as another worker would. */
  forgetFinished(): void {
    for (const worker of this.workers) worker.forgetFinished();
  }

  /** Resolves once connected, with the declared streams in place. */
  ready(): Promise<void> {
    return (this.connecting ??= this.connect());
  }

  /** Sets up the routes' consumers. If that fails the connection is closed, so that the process can exit. */
  prepare(routes: () => readonly Route[]): Promise<void> {
    return (this.preparing ??= this.orClose(async () => {
      const checked = routes();
      await this.ready();
      await this.services.database?.prepare(checked);
      this.prepared = await provisionRoutes(this.services, checked);
    }));
  }

  /** Checks what is to serve requests, if anything is. If that fails the connection is closed. */
  prepareRequests(responder: () => Responder | undefined): Promise<void> {
    return this.orClose(async () => (this.responder ??= responder())?.check());
  }

  /** Resolves once requests are served. If the server refuses, the connection is closed. */
  serve(): Promise<void> {
    return (this.serving ??= this.orClose(async () => (this.draining ? undefined : this.responder?.start())));
  }

  start(): void {
    if (this.draining || this.workers.length > 0) return;
    const redriveWork = new Map<string, () => Work>();
    for (const prepared of this.prepared) {
      const started = prepared.start();
      this.workers.push(...started.runners);
      if (started.redriveWork) redriveWork.set(prepared.consumer, started.redriveWork);
    }
    const { database, progress, shutdown } = this.services;
    // A service with no handler has no control bucket, and the command line does not know it.
    if (database && this.prepared.length > 0) progress.watchRelay(database, shutdown.draining);
    if (redriveWork.size > 0) this.redrives = new RedriveWatch(this.services, redriveWork, this);
  }

  add(worker: Runner): void {
    this.workers.push(worker);
  }

  /** Lets running handlers finish and hands the rest back. The connection stays open. */
  drain(): Promise<void> {
    return (this.draining ??= this.drainWorkers().finally(() => this.services.database?.close()));
  }

  /** Registers work that needs the connection to the very end. It must end by itself. */
  finishBeforeClose(finish: () => Promise<void>): void {
    this.beforeClose.push(finish);
  }

  close(): Promise<void> {
    return (this.closing ??= (async () => {
      await this.drain();
      await Promise.all(this.beforeClose.map((finish) => finish()));
      for (const worker of this.workers) worker.close();
      this.services.progress.close();
      this.setStatus('closed');
      await this.services.broker.close();
    })());
  }

  private async orClose(work: () => Promise<void>): Promise<void> {
    try {
      await work();
    } catch (error) {
      await this.close();
      throw error;
    }
  }

  private async connect(): Promise<void> {
    const { broker, notifier } = this.services;
    let isFirst = true;
    await broker.connect({
      connected: () => {
        this.isUp = true;
        if (!this.draining) this.setStatus('connected');
        if (!isFirst) {
          for (const worker of this.workers) worker.reconnected();
          this.redrives?.wake();
          notifier.log('log', 'Connected to NATS again.');
          notifier.emit('reconnect');
        }
        isFirst = false;
      },
      disconnected: () => {
        this.isUp = false;
        if (this.status === 'closed') return;
        if (!this.draining) this.setStatus('disconnected');
        notifier.report(new Error('Lost the connection to NATS; reconnecting.'), { source: 'connection' });
        notifier.emit('disconnect');
      },
      failed: (error) => notifier.report(error, { source: 'connection' }),
    });
    await provisionStreams(this.services);
  }

  private async drainWorkers(): Promise<void> {
    const { clock, database, notifier, settings, shutdown } = this.services;
    this.setStatus('draining');
    shutdown.begin(clock.now());
    this.redrives?.stop();
    const running = this.unsettled.filter(({ isRunning }) => isRunning).length;
    if (running > 0) notifier.log('log', `Shutting down: waiting for ${running} running handler(s).`);
    const drained = Promise.all([this.responder?.drain(), ...this.workers.map((worker) => worker.drain())]).then(() =>
      database?.drain(),
    );
    if (await finishesWithin(clock, settings.shutdownTimeout, drained)) return;

    const timeout = `The shutdown timeout of ${formatDuration(settings.shutdownTimeout)} passed`;
    const reason = Object.assign(new Error(timeout), { name: 'AbortError' });
    shutdown.expire(reason);
    for (const worker of this.workers) this.abandon(worker, reason);
    this.responder?.abandon(reason);
    await finishesWithin(clock, ABORT_GRACE, drained);
  }

  private abandon({ unsettled, unconfirmed, consumerName }: Runner, reason: Error): void {
    if (unsettled.length + unconfirmed === 0) return;
    for (const held of unsettled) held.abort(reason);
    const named = unsettled.slice(0, 10).map(({ subject, sequence }) => `${subject} at sequence ${sequence}`);
    const left = `${unsettled.length} message(s) unfinished${named.length > 0 ? ` (${named.join(', ')})` : ''}`;
    const error = new Error(
      `${reason.message} with ${left} and ${unconfirmed} ack(s) unconfirmed. They may be delivered again.`,
    );
    this.services.notifier.report(error, { source: 'shutdown', consumer: consumerName });
  }

  private setStatus(status: JetStreamStatus): void {
    this.status = status;
    this.onStatus(status);
  }
}
