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
  /** Sets up the application as `main.ts` does before it listens, for example with `app.useGlobalPipes()`. */
  configure?: (app: INestMicroservice) => unknown;
  /** How long, in real time, handlers may run without settling a message before the call fails. Default `'2s'`. */
  stallTimeout?: Duration;
  /** The maximum number of deliveries that one call of the harness may cause. Default 10,000. */
  maxDeliveries?: number;
}

const checkOptions = check.object({
  configure: check.callable,
  stallTimeout: check.duration(1),
  maxDeliveries: check.wholeNumber(1),
});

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
export class JetStreamTestHarness {
  // These are `#private`, so that logging the harness does not print the credentials in Nest's container.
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

  /** Returns a harness for the same application that publishes to, and inspects, a named connection. */
  connection(name: string): JetStreamTestHarness {
    const own = this.#testApp.connections.find((each) => each.name === name);
    if (!own) throw new Error(`The application has no connection named ${show(name)}.`);
    return new JetStreamTestHarness(this.#testApp, own);
  }

  /**
   * Publishes as another service would. It resolves when all the resulting work has settled or is waiting for a timer.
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
      // The sequence is compared too, because a handler's codec may give the message another id.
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

  /**
   * Sends a request as another service would. Once all the resulting work has settled, it resolves with the last reply,
   * or rejects with the request's error.
   */
  request<Reply = unknown>(pattern: string | object, data?: unknown): Promise<Reply> {
    return request(this, this.#testApp.activity.limits.stallTimeout, pattern, data);
  }

  /**
   * Moves the transport's clock forward without real waiting, and runs each retry, timeout and delayed message that
   * becomes due. `Date` and the application's own timers do not move.
   *
   * @returns Every outcome during this call, in order.
   */
  advance(duration: Duration): Promise<Handling[]> {
    return this.#testApp.observe(async () => {
      const target = this.#testApp.clock.now() + toMillis(duration);
      // These turns let a publish that was not awaited start its handlers.
      await nextTurn();
      await nextTurn();
      this.#testApp.activity.expectTimeouts();
      do await this.#testApp.activity.waitUntilIdle();
      while (this.#testApp.clock.step(target));
    });
  }

  /**
   * Waits until the messages that the application published itself are handled, for example after the test called a
   * provider.
   *
   * @returns Every outcome during this call, in order.
   */
  settle(): Promise<Handling[]> {
    return this.#testApp.observe(() => this.#testApp.activity.waitUntilIdle());
  }

  /**
   * Returns every message that was published on matching subjects, oldest first, including the test's own. A delayed
   * message appears once it is due.
   *
   * @param options The `codec` that decodes the payloads. Default: the module's.
   */
  published<Data = unknown>(subject = '>', options: Pick<PublishOptions, 'codec'> = {}): PublishedMessage<Data>[] {
    const filter = toFilter(subject);
    const codec = options.codec ?? this.#own.assembly.settings.codec ?? Codecs.json;
    return this.#own.broker.log
      .filter((message) => covers(filter, message.subject))
      .map((message) => toPublished(message, codec) as PublishedMessage<Data>);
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
    this.#own.assembly.engine.forgetFinished();
    if (!this.#own.broker.redeliver(message?.stream, message?.sequence, message?.consumer)) {
      throw new Error(
        `No handler has had the message ${show(message)}. Pass one entry of what publish() or published() returned.`,
      );
    }
    return this.settle();
  }

  /**
   * Loses the next ack on a matching subject, as if its worker had crashed. The message is redelivered after `ackWait`.
   */
  loseNextAck(subject = '>'): void {
    this.#own.broker.acksToLose.push(toFilter(subject));
  }

  /** Makes the application's next publish on a matching subject fail with a `PublishError`, and store nothing. */
  failNextPublish(subject = '>'): void {
    this.#own.broker.publishesToFail.push(toFilter(subject));
  }

  /** Shuts the application down. If a handler is still running, `shutdownTimeout` expires without real waiting. */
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
