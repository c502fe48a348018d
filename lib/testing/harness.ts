import type {
  INestApplication,
  INestApplicationContext,
  INestMicroservice,
  NestApplicationOptions,
  Type,
} from '@nestjs/common';
import type { AbstractHttpAdapter } from '@nestjs/core';
import type { TestingModuleBuilder } from '@nestjs/testing';
import type { DeadLetter } from '../features/dead-letters/dead-letter.js';
import { Codecs } from '../features/codecs/codecs.js';
import { refuseIfAny } from '../core/errors.js';
import type { InputOf, MessageContract, MessageSubject } from '../features/contracts/contract.js';
import { type PublishOptions, toOutgoing } from '../features/publishing/outgoing.js';
import { type Duration, toMillis } from '../util/duration.js';
import { covers } from '../util/subject.js';
import { show } from '../util/text.js';
import { toFilter } from './filter.js';
import type { Handling } from './handling.js';
import type { LaunchOptions } from './launch.js';
import { optionProblems } from './option-checks.js';
import { publish } from './publish.js';
import { type PublishedMessage, toPublished } from './published.js';
import { nextTurn } from './real-time.js';
import { redeliver } from './redelivery.js';
import { request } from './request.js';
import { TestApp } from './test-app.js';
import type { TestConnection } from './test-connection.js';
import { TestSystem } from './test-system.js';

/** Options of `JetStreamTestHarness.create`. */
export interface JetStreamTestHarnessOptions {
  /** Sets up the application as `main.ts` does before it listens, for example with `app.useGlobalPipes()`. */
  configure?: (app: INestMicroservice) => unknown;
  /** To serve HTTP, see `JetStreamHttpTestHarnessOptions`. */
  http?: undefined;
  /**
   * Runs the application on the broker and the clock of another harness. That harness may be closed, as in a restart.
   * Default: a new broker and a new clock.
   */
  shareBrokerWith?: JetStreamTestHarness<INestApplicationContext>;
  /** The time at which the clock starts, such as `'2030-01-01T00:00:00Z'`. `Date` is not changed. Default: now. */
  now?: Date | string;
  /** How long, in real time, handlers may run without settling a message before the call fails. Default `'2s'`. */
  stallTimeout?: Duration;
  /** The maximum number of deliveries that one call of the harness may cause. Default 10,000. */
  maxDeliveries?: number;
}

/** Options of `JetStreamTestHarness.create` for a hybrid application, which also serves HTTP. */
export interface JetStreamHttpTestHarnessOptions<App extends INestApplication = INestApplication> extends Omit<
  JetStreamTestHarnessOptions,
  'configure' | 'http'
> {
  /** `true` for Express, or an adapter such as `new FastifyAdapter()`. */
  http: true | AbstractHttpAdapter;
  /**
   * Sets up the application as `main.ts` does before it starts, for example with `app.setGlobalPrefix()`. The harness
   * connects the transport afterwards, unless this function has done so.
   */
  configure?: (app: App) => unknown;
  /** Applies the global guards, pipes, interceptors and filters to messages too. Default `false`, as in Nest. */
  inheritAppConfig?: boolean;
  /** The options that `main.ts` passes to `NestFactory.create`, such as `{ rawBody: true }`. */
  appOptions?: NestApplicationOptions;
}

/**
 * Tests an application's handlers without a NATS server. The broker is in memory, and the test controls the transport's
 * clock. Everything else is the production code.
 *
 * @example
 * const harness = await JetStreamTestHarness.create(Test.createTestingModule({ imports: [AppModule] }));
 * const [charge] = await harness.publish('orders.42.placed', order);
 * await harness.advance('10s');
 * await harness.close();
 */
export class JetStreamTestHarness<App extends INestApplicationContext = INestMicroservice> {
  // These are `#private`, so that logging the harness does not print the credentials in Nest's container.
  readonly #testApp: TestApp;
  readonly #own: TestConnection;

  /** @internal */
  private constructor(testApp: TestApp, own: TestConnection) {
    this.#testApp = testApp;
    this.#own = own;
  }

  /** The running application. With `http`, pass `app.getHttpServer()` to supertest. */
  get app(): App {
    return this.#testApp.app as INestApplicationContext as App;
  }

  /**
   * Compiles the module, and starts it as a hybrid application. It opens no port.
   *
   * @example
   * const harness = await JetStreamTestHarness.create(builder, { http: true, inheritAppConfig: true });
   * await request(harness.app.getHttpServer()).post('/orders').send(order).expect(201);
   * await harness.settle();
   */
  static create<App extends INestApplication = INestApplication>(
    builder: TestingModuleBuilder,
    options: JetStreamHttpTestHarnessOptions<App>,
  ): Promise<JetStreamTestHarness<App>>;
  /** Compiles the module and starts its handlers. It must import `JetStreamModule`, whose `connection` is not used. */
  static create(builder: TestingModuleBuilder, options?: JetStreamTestHarnessOptions): Promise<JetStreamTestHarness>;
  static async create(
    builder: TestingModuleBuilder,
    options: Omit<JetStreamTestHarnessOptions, 'configure' | 'http'> & LaunchOptions = {},
  ): Promise<JetStreamTestHarness<INestApplicationContext>> {
    refuseIfAny(optionProblems(options, (value) => value instanceof JetStreamTestHarness));
    if (typeof builder?.overrideProvider !== 'function') {
      throw new TypeError(
        'JetStreamTestHarness.create takes Test.createTestingModule(...) itself. Leave out compile().',
      );
    }
    const { shareBrokerWith: other, now, stallTimeout, maxDeliveries } = options;
    const system = other
      ? other.#testApp.system
      : new TestSystem(now === undefined ? undefined : new Date(now).getTime());
    const server = other ? other.#own.broker.server : system.server(undefined);
    if (other) system.isShared = true;
    if (options.http) system.servesHttp = true;
    system.activity.allow({
      stallTimeout: stallTimeout === undefined ? undefined : toMillis(stallTimeout),
      maxDeliveries,
    });
    const testApp = await TestApp.start(builder, system, server, options);
    return new JetStreamTestHarness(testApp, testApp.connections[0]!);
  }

  /** Returns a harness for the same application that publishes to, and inspects, a named connection. */
  connection(name: string): JetStreamTestHarness<App> {
    const own = this.#testApp.connections.find((each) => each.name === name);
    if (!own) throw new Error(`The application has no connection named ${show(name)}.`);
    return new JetStreamTestHarness(this.#testApp, own);
  }

  /** Publishes a message of a contract. To send a payload that its schema rejects, pass the subject as a string. */
  publish<Input>(
    subject: MessageSubject<Input> | string,
    data: NoInfer<Input>,
    options?: PublishOptions,
  ): Promise<Handling[]>;
  /**
   * Publishes as another service would. It resolves when all the resulting work has settled or is waiting for a timer.
   *
   * @returns What happened to this message in each handler of its subject, in all running applications.
   */
  publish(subject: string, data?: unknown, options?: PublishOptions): Promise<Handling[]>;
  async publish(subject: string | MessageSubject, data?: unknown, options?: PublishOptions): Promise<Handling[]> {
    this.#testApp.refuseIfClosed();
    const message = toOutgoing(this.#own.assembly.publishing, subject, data, options);
    if (message.check) await message.check();
    return publish(this.#testApp.system, this.#own, message);
  }

  /**
   * Sends a request as another service would. Once all the resulting work has settled, it resolves with the last reply,
   * or rejects with the request's error.
   */
  request<Reply = unknown, Input = unknown>(
    pattern: MessageSubject<Input> | string | object,
    data?: NoInfer<Input>,
  ): Promise<Reply> {
    return request(this, this.#testApp.system.activity.stallTimeout, pattern, data);
  }

  /**
   * Moves the transport's clock forward without real waiting, and runs each retry, timeout, delayed message and
   * cron tick that becomes due. `Date` and the application's own timers do not move.
   *
   * @returns Every outcome during this call, in order. With `http` or `shareBrokerWith`, the list starts where that
   * of the previous call ended.
   */
  advance(duration: Duration): Promise<Handling[]> {
    return this.observe(async ({ clock, activity }) => {
      const target = clock.now() + toMillis(duration);
      // These turns let a publish that was not awaited start its handlers.
      await nextTurn();
      await nextTurn();
      activity.expectTimeouts();
      do await activity.waitUntilIdle();
      while (clock.step(target));
    });
  }

  /**
   * Waits until the messages that the application published itself are handled, for example after the test called a
   * provider or sent an HTTP request.
   *
   * @returns Every outcome during this call, in order. With `http` or `shareBrokerWith`, the list starts where that
   * of the previous call ended.
   */
  settle(): Promise<Handling[]> {
    return this.observe(({ activity }) => activity.waitUntilIdle());
  }

  /** Returns every message of a contract. Each payload is as it was published: the schema's input. */
  published<Message extends MessageContract>(
    contract: Message,
    options?: Pick<PublishOptions, 'codec'>,
  ): PublishedMessage<InputOf<Message>>[];
  /** Returns every message on one subject of a contract. */
  published<Input>(subject: MessageSubject<Input>, options?: Pick<PublishOptions, 'codec'>): PublishedMessage<Input>[];
  /**
   * Returns every message that was published on matching subjects, oldest first, by any application or by the test. A
   * delayed message appears once it is due.
   *
   * @param options The `codec` that decodes the payloads. Default: the module's.
   */
  published<Data = unknown>(subject?: string, options?: Pick<PublishOptions, 'codec'>): PublishedMessage<Data>[];
  published(
    subject: string | MessageContract | MessageSubject = '>',
    options: Pick<PublishOptions, 'codec'> = {},
  ): PublishedMessage[] {
    const filter = toFilter(subject);
    const codec = options.codec ?? this.#own.assembly.settings.codec ?? Codecs.json;
    return this.#own.broker.server.log
      .filter((message) => covers(filter, message.subject))
      .map((message) => toPublished(message, codec));
  }

  /** Returns the service's dead letters, oldest first, as they were after the last awaited call of the harness. */
  deadLetters(): DeadLetter[] {
    return [...this.#own.deadLetters];
  }

  /** Returns a provider or a controller of the application. */
  get<T>(token: Type<T> | (abstract new (...args: never[]) => T) | string | symbol): T {
    return this.app.get(token, { strict: false });
  }

  /**
   * Delivers a message again as if to another worker, so that only `idempotency` can stop a second run.
   *
   * @param message An entry of `published()`, to redeliver to all of its handlers, or a result of `publish()`, to
   * redeliver to that handler only.
   */
  async redeliver(message: { stream: string; sequence: number; consumer?: string }): Promise<Handling[]> {
    this.#testApp.refuseIfClosed();
    const { server } = this.#own.broker;
    this.#testApp.system.forgetFinished(server);
    if (!message || !redeliver(server, message, message.consumer)) {
      throw new Error(
        `No handler has had the message ${show(message)}. Pass one entry of what publish() or published() returned.`,
      );
    }
    return this.settle();
  }

  /**
   * Loses this service's next ack on a matching subject, as if its worker had crashed. The message is redelivered after
   * `ackWait`.
   */
  loseNextAck(subject: string | MessageContract | MessageSubject = '>'): void {
    this.#own.broker.faults.add('lost-ack', toFilter(subject));
  }

  /** Makes this service's next publish on a matching subject fail with a `PublishError`, and store nothing. */
  failNextPublish(subject: string | MessageContract | MessageSubject = '>'): void {
    this.#own.broker.faults.add('failed-publish', toFilter(subject));
  }

  /**
   * Shuts the application down. If a handler is still running, `shutdownTimeout` expires without real waiting. Other
   * applications on the broker keep running, and their clock does not move.
   */
  close(): Promise<void> {
    return this.#testApp.close();
  }

  private async observe(work: (system: TestSystem) => Promise<void>): Promise<Handling[]> {
    this.#testApp.refuseIfClosed();
    const { system } = this.#testApp;
    const happened = await system.observe(() => work(system));
    return happened.map((each) => system.toResult(each));
  }
}
