import { finishesWithin } from '../../util/clock.js';
import type { Context } from '../context.js';
import type { HeldMessage } from '../delivery/held-message.js';
import { refuseIfAny } from '../errors.js';
import type { ProgressTracker } from '../progress/tracker.js';
import { BackgroundStart } from './background-start.js';
import type { ReadyHandler } from './consumer-kind.js';
import { drainAll } from './drain.js';
import type { BackgroundService, Feature } from './feature.js';
import type { Provisioner } from './provisioning.js';
import type { Route } from './route.js';
import type { Runner } from './runner.js';

/** What `JetStreamServer.status` emits. */
export type JetStreamStatus = 'connected' | 'disconnected' | 'draining' | 'closed';

/** How long `ready` waits for a start in the background. A request to a disconnected server waits just as long. */
const READY_TIMEOUT = 5000;
/** How long a shutdown waits for the removal of consumers that were never used. They also expire by themselves. */
const DISCARD_TIMEOUT = 1000;

/** @internal The lifecycle of one connection: connect, provision, work, drain, close. Each step happens once. */
export class Engine {
  onStatus: (status: JetStreamStatus) => void = () => {};
  status: JetStreamStatus | undefined;
  /** Set if the steps that need the server run in the background. */
  readonly backgroundStart: BackgroundStart | undefined;
  private isUp = false;
  private mayStart = false;
  private opening: Promise<void> | undefined;
  private connecting: Promise<void> | undefined;
  private preparing: Promise<void> | undefined;
  private draining: Promise<void> | undefined;
  private closing: Promise<void> | undefined;
  private routes: readonly Route[] = [];
  private readonly prepared: ReadyHandler[] = [];
  private startedCount = 0;
  private readonly workers: Runner[] = [];
  private readonly background: BackgroundService[] = [];
  private readonly beforeClose: (() => Promise<void>)[] = [];

  constructor(
    private readonly context: Context,
    private readonly features: readonly Feature[],
    private readonly provisioner: Provisioner,
    private readonly progress: ProgressTracker,
  ) {
    if (context.settings.connect !== 'background' || !context.timings.mayStartInBackground) return;
    this.backgroundStart = new BackgroundStart(context, {
      connection: () => this.connect(),
      streams: () => provisioner.provisionStreams(this.routes),
    });
  }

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

  /** Resolves once connected, with the declared streams in place. In the background, a later call may still succeed. */
  ready(): Promise<void> {
    if (this.backgroundStart) return this.backgroundStart.waitFor('streams', READY_TIMEOUT);
    return (this.connecting ??= this.open().then(() => this.provisioner.provisionStreams(this.routes)));
  }

  /** Sets up the routes' consumers. In the background, it waits only for what needs no server. */
  prepare(routes: () => readonly Route[]): Promise<void> {
    return (this.preparing ??= this.closeOnFailure(async () => {
      const { backgroundStart } = this;
      this.routes = routes();
      if (backgroundStart) this.provisioner.checkDeclared(this.routes);
      else await this.ready();
      for (const feature of this.features) await feature.prepare?.(this.routes);
      if (backgroundStart) void backgroundStart.run('handlers', () => this.provisionAvailable());
      else this.prepared.push(...(await this.provisioner.provisionRoutes(this.routes)));
    }));
  }

  /** Starts the handlers, or lets them start as soon as they are set up. */
  start(): void {
    this.mayStart = true;
    this.startIfReady();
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
      if (this.backgroundStart) await this.discardUnstarted();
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

  /** Sets up and starts the waiting handlers whose streams exist, and then throws for the others. */
  private async provisionAvailable(): Promise<void> {
    const { prepared, provisioner } = this;
    const waiting = this.routes.filter((route) => !prepared.some((handler) => handler.route === route));
    const { routes, problems } = await provisioner.findPlaceable(waiting);
    if (this.draining) return;
    prepared.push(...(await provisioner.provisionRoutes(routes, prepared)));
    this.startIfReady();
    refuseIfAny(problems);
  }

  private startIfReady(): void {
    const unstarted = this.prepared.slice(this.startedCount);
    if (!this.mayStart || this.draining || unstarted.length === 0) return;
    this.startedCount += unstarted.length;
    const running = unstarted.map((handler) => {
      const started = handler.start();
      this.workers.push(...started.runners);
      return { ...handler, ...started };
    });
    for (const feature of this.features) this.background.push(...(feature.start?.(running) ?? []));
  }

  private async connect(): Promise<void> {
    const { broker, notifier } = this.context;
    let isFirst = true;
    if (this.backgroundStart && !this.status) this.setStatus('disconnected');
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
      failed: (error) => {
        if (this.backgroundStart) this.backgroundStart.connectionFailed(error);
        else notifier.report(error, { source: 'connection' });
      },
    });
  }

  private async discardUnstarted(): Promise<void> {
    const discarded = Promise.all(this.features.map(async (feature) => feature.discardUnstarted?.()));
    await finishesWithin(this.context.clock, DISCARD_TIMEOUT, discarded);
  }

  private drainWorkers(): Promise<void> {
    this.setStatus('draining');
    return drainAll(this.context, this.workers, this.background);
  }

  private setStatus(status: JetStreamStatus): void {
    this.status = status;
    this.onStatus(status);
  }
}
