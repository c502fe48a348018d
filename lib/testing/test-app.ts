import type { INestMicroservice } from '@nestjs/common';
import type { TestingModule, TestingModuleBuilder } from '@nestjs/testing';
import { JetStreamAdmin } from '../admin/admin.js';
import type { DeadLetter } from '../features/dead-letters/dead-letter.js';
import { type JetStreamServer, jetStreamTransport } from '../nest/server.js';
import { CLOCK, NEW_BROKER, SERVER, TIMINGS } from '../nest/tokens.js';
import { Activity, type ActivityLimits, type Watched } from './activity.js';
import type { Handling } from './handling.js';
import { HarnessBroker } from './harness-broker.js';
import { ManualClock } from './manual-clock.js';
import { manualTimings } from './manual-timings.js';
import { nextTurn, realNow, shortPause } from './real-time.js';

/** One connection of the application under test, with a broker of its own. */
export interface TestConnection extends Watched {
  readonly name: string | undefined;
  deadLetters: DeadLetter[];
}

/** An application whose brokers are in memory, and whose connections share one manual clock. */
export class TestApp {
  readonly activity: Activity;
  private closing: Promise<void> | undefined;

  private constructor(
    readonly app: INestMicroservice,
    readonly clock: ManualClock,
    readonly connections: readonly TestConnection[],
    limits: ActivityLimits,
  ) {
    this.activity = new Activity(connections, limits);
  }

  static async start(
    builder: TestingModuleBuilder,
    limits: ActivityLimits,
    configure: ((app: INestMicroservice) => unknown) | undefined,
  ): Promise<TestApp> {
    const clock = new ManualClock(Date.now());
    const module = await builder
      .overrideProvider(NEW_BROKER)
      .useValue(() => new HarnessBroker(clock))
      .overrideProvider(CLOCK)
      .useValue(clock)
      .overrideProvider(TIMINGS)
      .useValue(manualTimings(clock))
      .compile();
    const server = serverOf(module);
    const app = module.createNestMicroservice(jetStreamTransport());
    try {
      await configure?.(app);
      const connections = server.connections.all.map((connection): TestConnection => {
        const { name, assembly } = connection;
        const broker = assembly.context.broker as HarnessBroker;
        return { name, assembly, broker, routes: server.routes(connection), deadLetters: [] };
      });
      const testApp = new TestApp(app, clock, connections, limits);
      for (const { assembly, broker, routes } of connections) {
        const { engine } = assembly;
        broker.onAckLost = () => engine.forgetFinished();
        await engine.ready();
        await broker.supply(routes);
      }
      await app.listen();
      await testApp.observe(() => testApp.activity.waitUntilIdle());
      return testApp;
    } catch (error) {
      await runToEnd(server.connections.close(), clock, server.connections.all, limits);
      throw error;
    }
  }

  /** Runs the work, and returns every outcome that happened during it. */
  async observe(work: () => Promise<void>): Promise<Handling[]> {
    this.refuseIfClosed();
    const start = this.activity.history.length;
    this.activity.renewBudget();
    await work();
    for (const connection of this.closing ? [] : this.connections) {
      connection.deadLetters = await new JetStreamAdmin(connection.assembly).listDeadLetters({
        limit: Number.MAX_SAFE_INTEGER,
      });
    }
    return this.activity.history.slice(start);
  }

  refuseIfClosed(): void {
    if (this.closing) throw new Error('The harness is closed.');
  }

  close(): Promise<void> {
    return (this.closing ??= runToEnd(this.app.close(), this.clock, this.connections, this.activity.limits));
  }
}

function serverOf(module: TestingModule): JetStreamServer {
  try {
    return module.get<JetStreamServer>(SERVER);
  } catch (cause) {
    throw new Error(
      "The testing module has no JetStreamModule. Import your AppModule, or JetStreamModule.forRoot({ service: 'test' }).",
      { cause },
    );
  }
}

/**
 * Awaits work that may be waiting for the clock, and moves the clock whenever the work does not end by itself. A
 * database takes real time, so the clock waits for it for up to `stallTimeout`. Otherwise the shutdown timeout would
 * expire immediately, and destroy hooks would run in the middle of a transaction.
 */
async function runToEnd(
  work: Promise<void>,
  clock: ManualClock,
  connections: readonly Pick<Watched, 'assembly'>[],
  { stallTimeout }: ActivityLimits,
): Promise<void> {
  let ended = false;
  const result = work.finally(() => (ended = true));
  // A failure is thrown below, and must not count as an unhandled rejection until then.
  void Promise.allSettled([result]);
  await nextTurn();
  let idleAt = realNow();
  while (!ended) {
    await shortPause();
    const isBusy = connections.some(({ assembly }) => assembly.database?.isBusy);
    if (!isBusy) idleAt = realNow();
    if (!isBusy || realNow() - idleAt > stallTimeout) clock.step(Infinity);
  }
  return result;
}
