import type { INestMicroservice, Type } from '@nestjs/common';
import type { TestingModuleBuilder } from '@nestjs/testing';
import type { DeadLetter } from '../features/dead-letters/dead-letter.js';
import type { PublishAck } from '../broker/broker.js';
import { Codecs } from '../features/codecs/codecs.js';
import { refuseIfAny } from '../core/errors.js';
import { type Outgoing, type PublishOptions, toOutgoing } from '../features/publishing/outgoing.js';
import { refusalOf } from '../features/scheduling/schedules.js';
import { failure } from '../features/publishing/sender.js';
import * as check from '../util/check.js';
import { type Duration, toMillis } from '../util/duration.js';
import { messageOf } from '../util/error-text.js';
import { covers, SubjectPattern } from '../util/subject.js';
import { show } from '../util/text.js';
import type { Handling } from './handling.js';
import { type PublishedMessage, toPublished } from './published.js';
import { nextTurn } from './real-time.js';
import { request } from './request.js';
import { TestApp, type TestConnection } from './test-app.js';

/** Options of `JetStreamTestHarness.create`. */
export interface JetStreamTestHarnessOptions {
  /** Do here what `main.ts` does before it listens, such as `app.useGlobalPipes()`. */
  configure?: (app: INestMicroservice) => unknown;
  /** How long, in real time, handlers may run with nothing being settled. Default `'2s'`. */
  stallTimeout?: Duration;
  /** How many deliveries one call of the harness may cause. Default 10,000. */
  maxDeliveries?: number;
}

const checkOptions = check.object({
  configure: check.callable,
  stallTimeout: check.duration(1),
  maxDeliveries: check.wholeNumber(1),
});

/**
 * Runs an application's handlers with the broker in memory and the transport's clock in the test's hands.
 * Everything else is the production code.
 *
 * @example
 * const harness = await JetStreamTestHarness.create(Test.createTestingModule({ imports: [AppModule] }));
 * const [charge] = await harness.publish('orders.42.placed', order);
 * await harness.advance('10s');
 * await harness.close();
 */
export class JetStreamTestHarness {
  // Nest's container holds the module's options, whose credentials logging the harness must not print.
  readonly #testApp: TestApp;
  readonly #own: TestConnection;

  /** @internal */
  private constructor(testApp: TestApp, own: TestConnection) {
    this.#testApp = testApp;
    this.#own = own;
  }

  /** The running application. */
  get app(): INestMicroservice {
    return this.#testApp.app;
  }

  /** Compiles the module and starts its handlers. It must import `JetStreamModule`, whose `connection` is not used. */
  static async create(
    builder: TestingModuleBuilder,
    options: JetStreamTestHarnessOptions = {},
  ): Promise<JetStreamTestHarness> {
    refuseIfAny(checkOptions(options, '').map((problem) => `JetStreamTestHarness: ${problem}`));
    if (typeof builder?.overrideProvider !== 'function') {
      throw new TypeError(
        'JetStreamTestHarness.create takes Test.createTestingModule(...) itself. Leave out compile().',
      );
    }
    const limits = {
      stallTimeout: toMillis(options.stallTimeout ?? '2s'),
      maxDeliveries: options.maxDeliveries ?? 10_000,
    };
    const testApp = await TestApp.start(builder, limits, options.configure);
    return new JetStreamTestHarness(testApp, testApp.connections[0]!);
  }

  /** The same harness, publishing on and looking at a named connection's broker. */
  connection(name: string): JetStreamTestHarness {
    const own = this.#testApp.connections.find((each) => each.name === name);
    if (!own) throw new Error(`The application has no connection named ${show(name)}.`);
    return new JetStreamTestHarness(this.#testApp, own);
  }

  /**
   * Publishes as another service would, and resolves when all that it caused has settled or waits on a timer.
   *
   * @returns What happened to this message in each handler of its subject.
   */
  async publish(subject: string, data?: unknown, options?: PublishOptions): Promise<Handling[]> {
    this.#testApp.refuseIfClosed();
    const message = toOutgoing(this.#own.assembly.publishing, subject, data, options);
    const { stream, sequence, duplicate } = message.timing
      ? await this.injectTimed(message)
      : this.#own.broker.inject(message);
    const { id } = message;
    const happened = await this.settle();
    return this.#own.routes.flatMap(({ label: handler, consumer, pattern }): Handling | [] => {
      if (!pattern.matches(subject)) return [];
      const undecided = { handler, consumer, subject, id, stream, sequence, attempt: 1 };
      if (duplicate) return { ...undecided, status: 'duplicate' };
      // A handler's codec may know it by another id.
      const isThis = (each: Handling): boolean =>
        each.id === id || (each.stream === stream && each.sequence === sequence);
      return (
        happened.findLast((each) => each.consumer === consumer && isThis(each)) ?? {
          ...undecided,
          status: 'waiting',
        }
      );
    });
  }

  /** Sends a request as another service would. Gives its last reply, or rejects with its error, once all has settled. */
  request<Reply = unknown>(pattern: string | object, data?: unknown): Promise<Reply> {
    return request(this, this.#testApp.activity.limits.stallTimeout, pattern, data);
  }

  /**
   * Moves the transport's clock, running each retry, timeout and delayed message that falls due, with no real waiting.
   * `Date` and the application's own timers do not move.
   *
   * @returns Every outcome on the way, in order.
   */
  advance(duration: Duration): Promise<Handling[]> {
    return this.#testApp.observe(async () => {
      const target = this.#testApp.clock.now() + toMillis(duration);
      // A publish that was not awaited gets to start its handlers.
      await nextTurn();
      await nextTurn();
      this.#testApp.activity.excuseHandlersWithTimeouts();
      do await this.#testApp.activity.rest();
      while (this.#testApp.clock.step(target));
    });
  }

  /**
   * Waits for what the application published by itself, as when the test called one of its providers.
   *
   * @returns Every outcome on the way, in order.
   */
  settle(): Promise<Handling[]> {
    return this.#testApp.observe(() => this.#testApp.activity.rest());
  }

  /**
   * All that was published on matching subjects, oldest first, the test's own messages included. A delayed message is
   * among them once it is due.
   *
   * @param options The `codec` that reads the payloads. Default: the module's.
   */
  published<Data = unknown>(subject = '>', options: Pick<PublishOptions, 'codec'> = {}): PublishedMessage<Data>[] {
    const filter = toFilter(subject);
    const codec = options.codec ?? this.#own.assembly.settings.codec ?? Codecs.json;
    return this.#own.broker.log
      .filter((message) => covers(filter, message.subject))
      .map((message) => toPublished(message, codec) as PublishedMessage<Data>);
  }

  /** The service's dead letters, oldest first, as of the last call of the harness that was awaited. */
  deadLetters(): DeadLetter[] {
    return [...this.#own.letters];
  }

  /** A provider or a controller of the application. */
  get<T>(token: Type<T> | (abstract new (...args: never[]) => T) | string | symbol): T {
    return this.app.get(token, { strict: false });
  }

  /**
   * Delivers a message again as if to another worker, so that only `idempotency` can stop a second run.
   *
   * @param message An entry of `published()`, for all of its handlers, or one of those that `publish()` gave, for that handler.
   */
  async redeliver(message: { stream: string; sequence: number; consumer?: string }): Promise<Handling[]> {
    this.#testApp.refuseIfClosed();
    this.#own.assembly.engine.forgetFinished();
    if (!this.#own.broker.redeliver(message?.stream, message?.sequence, message?.consumer)) {
      throw new Error(
        `No handler has had the message ${show(message)}. Pass one entry of what publish() or published() gave.`,
      );
    }
    return this.settle();
  }

  /** Loses the next ack on a matching subject as if its worker had died: after `ackWait` the message comes again. */
  loseNextAck(subject = '>'): void {
    this.#own.broker.acksToLose.push(toFilter(subject));
  }

  /** Makes the application's next publish on a matching subject fail with a `PublishError`, and store nothing. */
  failNextPublish(subject = '>'): void {
    this.#own.broker.publishesToFail.push(toFilter(subject));
  }

  /** Shuts the application down. A handler that is still running meets `shutdownTimeout` with no real waiting. */
  close(): Promise<void> {
    return this.#testApp.close();
  }

  private async injectTimed(message: Outgoing): Promise<PublishAck> {
    try {
      return this.#own.broker.inject({
        ...message,
        subject: await this.#own.assembly.publishing.schedules.subjectFor(message),
      });
    } catch (error) {
      throw failure('refused', message, refusalOf(error), error);
    }
  }
}

function toFilter(subject: string): string {
  try {
    return new SubjectPattern(subject).filter;
  } catch (cause) {
    throw new TypeError(`The subject ${show(subject)} is invalid: ${messageOf(cause)}.`, { cause });
  }
}
