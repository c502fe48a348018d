import * as check from '../../util/check.js';
import { messageOf } from '../../util/error-text.js';
import { mapBounded } from '../../util/map-bounded.js';
import { show } from '../../util/text.js';
import type { MessageSubject } from '../contracts/contract.js';
import { toCancellation } from './cancellation.js';
import { CheckQueue } from './check-queue.js';
import type { PublishingContext } from './context.js';
import { checkVersion, type Outgoing, type PublishOptions, type PublishSetting, toOutgoing } from './outgoing.js';
import { PublishError, type PublishResult } from './publish-error.js';
import { failure, MAX_IN_FLIGHT, Sender } from './sender.js';

/** One message of `publishMany`. */
export interface PublishMessage extends PublishOptions {
  /** The subject to publish on. */
  subject: string;
  /** The payload, as for `publish`. */
  data?: unknown;
}

type AnyMessage = Omit<PublishMessage, 'subject'> & { subject: string | MessageSubject };

/**
 * Publishes to JetStream. You can inject it anywhere, and use it as early as in a constructor and as late as in
 * shutdown hooks.
 *
 * @example
 * await this.publisher.publish(`payments.${order.id}.taken`, { total: order.total }, { id: `taken-${order.id}` });
 */
export class JetStreamPublisher {
  // Both overloads of a method have the same type parameters. Otherwise the compiler cannot infer the parameters of a
  // test's fake of that method.
  private readonly sender: Sender;
  private readonly checks: CheckQueue;
  private readonly setting: PublishSetting;

  /** @internal */
  constructor(context: PublishingContext) {
    this.sender = new Sender(context);
    this.checks = new CheckQueue(context);
    this.setting = context;
  }

  /**
   * Publishes a message of a contract, once its schema has accepted the payload.
   *
   * @throws PublishError, whose message names the invalid fields.
   */
  publish<Input>(
    subject: MessageSubject<Input> | string,
    data: NoInfer<Input>,
    options?: PublishOptions,
  ): Promise<PublishResult>;
  /**
   * Publishes a message, and resolves once the server has stored it. Retries use the same id, so the stream
   * deduplicates them.
   *
   * @param data The payload, which the codec encodes. With the default JSON codec, bytes are sent unchanged, and
   * `undefined` is sent as an empty body.
   * @throws PublishError
   */
  publish<_Input>(subject: string, data?: unknown, options?: PublishOptions): Promise<PublishResult>;
  publish(subject: string | MessageSubject, data?: unknown, options?: PublishOptions): Promise<PublishResult> {
    return this.sender.keepOpen(() => {
      const message = toOutgoing(this.setting, subject, data, options);
      return this.checks.after([message], () => this.sender.send(message));
    });
  }

  /** Publishes many messages of contracts. If a schema rejects a payload, nothing is sent. */
  publishMany<Inputs extends readonly unknown[]>(
    messages: {
      readonly [Index in keyof Inputs]:
        PublishMessage | (PublishOptions & { subject: MessageSubject<Inputs[Index]>; data: NoInfer<Inputs[Index]> });
    },
    options?: Pick<PublishOptions, 'version' | 'codec'>,
  ): Promise<PublishResult[]>;
  /**
   * Publishes many messages concurrently, and resolves once all are stored. It is not atomic. If a message is invalid,
   * nothing is sent. After any later failure, the error's `results` show what happened to each message.
   *
   * @param options With `version`, the messages get consecutive versions that start there. `codec` applies to messages
   * that have none.
   * @throws PublishError
   */
  publishMany<_Inputs extends readonly unknown[]>(
    messages: readonly PublishMessage[],
    options?: Pick<PublishOptions, 'version' | 'codec'>,
  ): Promise<PublishResult[]>;
  publishMany(
    messages: readonly AnyMessage[],
    options: Pick<PublishOptions, 'version' | 'codec'> = {},
  ): Promise<PublishResult[]> {
    return this.sender.keepOpen(() => {
      const batch = toBatch(this.setting, messages, options);
      return this.checks.after(batch, () => this.sendAll(batch));
    });
  }

  /**
   * Cancels the message that waits with this subject and `timer`. It needs nats-server 2.14.
   *
   * @returns True if it was in time: that message is never delivered. False if it has fired, or if none was waiting.
   * @throws PublishError. After the code `timeout`, the timer may or may not fire.
   *
   * @example
   * await this.publisher.publish(`carts.${id}.abandoned`, cart, { timer: 'reminder', delay: '24h' });
   * const wasInTime = await this.publisher.cancel(`carts.${id}.abandoned`, 'reminder');
   */
  cancel(subject: string | MessageSubject, timer: string): Promise<boolean> {
    return this.sender.keepOpen(() => {
      const message = toCancellation(subject, timer);
      return this.checks.after([message], () => this.sender.cancel(message));
    });
  }

  private async sendAll(batch: readonly Outgoing[]): Promise<PublishResult[]> {
    const results: (PublishResult | PublishError)[] = [];
    const send = async (message: Outgoing, index: number): Promise<PublishResult> => {
      try {
        return (results[index] = await this.sender.send(message));
      } catch (error) {
        // Any other error is an interceptor's.
        const failed = error instanceof PublishError ? error : failure('refused', message, messageOf(error), error);
        results[index] = failed;
        throw failed;
      }
    };
    try {
      return await mapBounded(batch, send, MAX_IN_FLIGHT);
    } catch (error) {
      throw batchFailure(batch, results, error as PublishError);
    }
  }
}

/** `results` has a gap for each message that was never sent. */
function batchFailure(
  batch: readonly Outgoing[],
  results: readonly (PublishResult | PublishError)[],
  first: PublishError,
): PublishError {
  const all = batch.map((message, index) => results[index] ?? failure('skipped', message, 'an earlier message failed'));
  const stored = all.filter((result) => !(result instanceof PublishError)).length;
  const summary = `${stored} of ${batch.length} messages were stored. ${first.message}`;
  return Object.assign(new PublishError(first.code, summary, { cause: first }), { results: all });
}

function toBatch(
  setting: PublishSetting,
  messages: readonly AnyMessage[],
  options: Pick<PublishOptions, 'version' | 'codec'>,
): Outgoing[] {
  const given: unknown = messages;
  if (!Array.isArray(given) || !given.every((message) => typeof message === 'object' && message !== null)) {
    throw new PublishError('invalid', `publishMany takes an array of { subject, data }, but got ${show(given)}.`);
  }
  const problems = check.object({ version: checkVersion, codec: check.codec })(options, '');
  const first = problems.length === 0 ? options.version : undefined;
  if (first !== undefined && messages.some(({ version }) => version !== undefined)) {
    problems.push('Give `version` either for the batch or for its messages.');
  }
  if (problems.length > 0) throw new PublishError('invalid', `publishMany: ${problems.join(' ')}`);
  const shared = options.codec ? { ...setting, settings: { codec: options.codec } } : setting;
  return messages.map(({ subject, data, ...own }, index) =>
    toOutgoing(shared, subject, data, first === undefined ? own : { ...own, version: first + index }),
  );
}
