import { finishesWithin } from '../../util/clock.js';
import { formatDuration } from '../../util/duration.js';
import type { Context } from '../context.js';
import type { HeldMessage } from '../delivery/held-message.js';
import type { ProgressTracker } from '../progress/tracker.js';
import type { ReadyHandler } from './consumer-kind.js';
import type { BackgroundService, Feature } from './feature.js';
import type { Provisioner } from './provisioning.js';
import type { Route } from './route.js';
import type { Runner } from './runner.js';

/** What `JetStreamServer.status` emits. */
export type JetStreamStatus = 'connected' | 'disconnected' | 'draining' | 'closed';

/** The time that aborted handlers have to return, so that their messages are handed back before `ackWait` passes. */
const ABORT_GRACE = 1000;

/** @internal The lifecycle of one connection: connect, provision, work, drain, close. Each step happens once. */
export class Engine {
  onStatus: (status: JetStreamStatus) => void = () => {};
  status: JetStreamStatus | undefined;
  private isUp = false;
  private isStarted = false;
  private opening: Promise<void> | undefined;
  private connecting: Promise<void> | undefined;
  private preparing: Promise<void> | undefined;
  private draining: Promise<void> | undefined;
  private closing: Promise<void> | undefined;
  private routes: readonly Route[] = [];
  private prepared: readonly ReadyHandler[] = [];
  private readonly workers: Runner[] = [];
  private readonly background: BackgroundService[] = [];
  private readonly beforeClose: (() => Promise<void>)[] = [];

  constructor(
    private readonly context: Context,
    private readonly features: readonly Feature[],
    private readonly provisioner: Provisioner,
    private readonly progress: ProgressTracker,
  ) {}

  /** This process's handlers, once `prepare` has set them up. */
  get handlers(): readonly ReadyHandler[] {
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
    return (this.connecting ??= this.open().then(() => this.provisioner.provisionStreams(this.routes)));
  }

  /** Sets up the routes' consumers. */
  prepare(routes: () => readonly Route[]): Promise<void> {
    return (this.preparing ??= this.closeOnFailure(async () => {
      this.routes = routes();
      await this.ready();
      for (const feature of this.features) await feature.prepare?.(this.routes);
      this.prepared = await this.provisioner.provisionRoutes(this.routes);
    }));
  }

  start(): void {
    if (this.draining || this.isStarted) return;
    this.isStarted = true;
    const running = this.prepared.map((handler) => {
      const started = handler.start();
      this.workers.push(...started.runners);
      return { ...handler, ...started };
    });
    for (const feature of this.features) this.background.push(...(feature.start?.(running) ?? []));
  }

  /** Adds a worker that a feature has started, so that it follows reconnects and the shutdown. */
  addRunner(worker: Runner): void {
    this.workers.push(worker);
  }

  /** Adds a background service that must be stopped even if the handlers never start. */
  addService(service: BackgroundService): void {
    this.background.push(service);
  }

  /** Lets running handlers finish, and hands the other messages back. The connection stays open. */
  drain(): Promise<void> {
    return (this.draining ??= this.drainWorkers().finally(() => this.background.forEach((each) => each.stop?.())));
  }

  /** Registers work that must finish before the connection closes. The work must end by itself. */
  finishBeforeClose(finish: () => Promise<void>): void {
    this.beforeClose.push(finish);
  }

  close(): Promise<void> {
    return (this.closing ??= (async () => {
      await this.drain();
      await Promise.all(this.beforeClose.map((finish) => finish()));
      for (const worker of this.workers) worker.close();
      this.progress.close();
      this.setStatus('closed');
      await this.context.broker.close();
    })());
  }

  /** Runs a step of start-up. If it fails the connection is closed, so that the process can exit. */
  async closeOnFailure(work: () => Promise<void>): Promise<void> {
    try {
      await work();
    } catch (error) {
      await this.close();
      throw error;
    }
  }

  /** Connects, and creates nothing. */
  open(): Promise<void> {
    return (this.opening ??= this.connect());
  }

  private async connect(): Promise<void> {
    const { broker, notifier } = this.context;
    let isFirst = true;
    await broker.connect({
      connected: () => {
        this.isUp = true;
        if (!this.draining) this.setStatus('connected');
        if (!isFirst) {
          for (const worker of this.workers) worker.reconnected();
          for (const service of this.background) service.reconnected?.();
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
  }

  private async drainWorkers(): Promise<void> {
    const { clock, notifier, settings, shutdown } = this.context;
    this.setStatus('draining');
    shutdown.begin(clock.now());
    const running = this.unsettled.filter(({ isRunning }) => isRunning).length;
    if (running > 0) notifier.log('log', `Shutting down: waiting for ${running} running handler(s).`);
    const drained = Promise.all([...this.background, ...this.workers].map(async (each) => each.drain?.())).then(() =>
      Promise.all(this.background.map(async (service) => service.flush?.())),
    );
    if (await finishesWithin(clock, settings.shutdownTimeout, drained)) return;

    const timeout = `The shutdown timeout of ${formatDuration(settings.shutdownTimeout)} passed`;
    const reason = Object.assign(new Error(timeout), { name: 'AbortError' });
    shutdown.expire(reason);
    for (const worker of this.workers) this.abandon(worker, reason);
    for (const service of this.background) service.abandon?.(reason);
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
    this.context.notifier.report(error, { source: 'shutdown', consumer: consumerName });
  }

  private setStatus(status: JetStreamStatus): void {
    this.status = status;
    this.onStatus(status);
  }
}
