import { JetStreamAdmin } from '../admin/admin.js';
import { Activity } from './activity.js';
import { type Handling, toHandling } from './handling.js';
import { HarnessServer } from './harness-server.js';
import { ManualClock } from './manual-clock.js';
import type { Recorded, TestConnection } from './test-connection.js';

/** What the applications of one test share: the clock, the in-memory servers, and the record of outcomes. */
export class TestSystem {
  readonly clock: ManualClock;
  readonly activity = new Activity(this);
  /** Set once a second application joins. From then on, results and errors name the service. */
  isShared = false;
  servesHttp = false;
  /** The builders that have been compiled. A second application from one would run no handler. */
  readonly usedBuilders = new WeakSet<object>();
  private readonly serversByName = new Map<string | undefined, HarnessServer>();
  private readonly started: TestConnection[] = [];
  /** How many outcomes had happened when the last call of a harness returned. */
  private reported = 0;

  constructor(now = Date.now()) {
    this.clock = new ManualClock(now);
  }

  get servers(): HarnessServer[] {
    return [...this.serversByName.values()];
  }

  /** The connections of the applications that have started and not closed, oldest first. */
  get connections(): TestConnection[] {
    return this.started.filter(({ assembly }) => assembly.engine.status !== 'closed');
  }

  /** Returns the server of the connections with that name. */
  server(name: string | undefined): HarnessServer {
    if (!this.serversByName.has(name)) this.serversByName.set(name, new HarnessServer(this.clock));
    return this.serversByName.get(name)!;
  }

  connectionsTo(server: HarnessServer): TestConnection[] {
    return this.connections.filter(({ broker }) => broker.server === server);
  }

  /** Records a connection's outcomes. It must be called before the connection's handlers start. */
  record(connection: TestConnection): void {
    connection.assembly.features.push({
      settled: (route, held, outcome) =>
        this.activity.history.push({ connection, handling: toHandling(route.label, held, outcome) }),
    });
    connection.broker.onAckLost = () => this.forgetFinished(connection.broker.server);
  }

  /** Adds the connections of an application that has started, and waits until it has handled its backlog. */
  async join(connections: readonly TestConnection[]): Promise<void> {
    this.started.push(...connections);
    await this.run(() => this.activity.waitUntilIdle());
  }

  /** Makes every worker treat a redelivery as if another worker had had the message. */
  forgetFinished(server: HarnessServer): void {
    for (const { assembly } of this.connectionsTo(server)) assembly.engine.forgetFinished();
  }

  /**
   * Runs the work, and returns the outcomes that happened during it. Handlers also run while a test awaits an HTTP
   * response or another application's start, so in such a test the outcomes since the previous call are included.
   */
  async observe(work: () => Promise<void>): Promise<Recorded[]> {
    const { history } = this.activity;
    const start = this.isShared || this.servesHttp ? this.reported : history.length;
    await this.run(work);
    this.reported = history.length;
    return history.slice(start);
  }

  toResult({ connection, handling }: Recorded): Handling {
    return this.isShared ? { service: connection.broker.service, ...handling } : handling;
  }

  private async run(work: () => Promise<void>): Promise<void> {
    this.activity.renewBudget();
    await work();
    for (const connection of this.started) {
      const { assembly } = connection;
      if (assembly.context.shutdown.draining.aborted) continue;
      connection.deadLetters = await new JetStreamAdmin(assembly).listDeadLetters({ limit: Number.MAX_SAFE_INTEGER });
    }
  }
}
