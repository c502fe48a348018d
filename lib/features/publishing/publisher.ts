import * as check from '../../util/check.js';
import { mapBounded } from '../../util/map-bounded.js';
import { show } from '../../util/text.js';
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

/**
 * Publishes to JetStream. Inject it anywhere; it may be used from a constructor on, and in shutdown hooks.
 *
 * @example
 * await this.publisher.publish(`payments.${order.id}.taken`, { total: order.total }, { id: `taken-${order.id}` });
 */
export class JetStreamPublisher {
  private readonly sender: Sender;
  private readonly setting: PublishSetting;

  /** @internal */
  constructor(context: PublishingContext) {
    this.sender = new Sender(context);
    this.setting = context;
  }

  /**
   * Resolves once the server has stored the message, retrying under one id until then.
   *
   * @param data Written by the codec. With JSON, the default, bytes are sent as they are, and `undefined` as an empty body.
   * @throws PublishError
   */
  publish(subject: string, data?: unknown, options?: PublishOptions): Promise<PublishResult> {
    return this.sender.keepOpen(() => this.sender.send(toOutgoing(this.setting, subject, data, options)));
  }

  /**
   * Publishes many messages without waiting for each, and resolves once all are stored. It is not atomic: if one is
   * invalid nothing is sent, but after a later failure the error's `results` tell what became of each.
   *
   * @param options With `version`, the messages are numbered upward from it. `codec` is for those that have none.
   * @throws PublishError
   */
  publishMany(
    messages: readonly PublishMessage[],
    options: Pick<PublishOptions, 'version' | 'codec'> = {},
  ): Promise<PublishResult[]> {
    return this.sender.keepOpen(() => this.sendAll(toBatch(this.setting, messages, options)));
  }

  private async sendAll(batch: readonly Outgoing[]): Promise<PublishResult[]> {
    const results: (PublishResult | PublishError)[] = [];
    const send = async (message: Outgoing, index: number): Promise<PublishResult> => {
      try {
        return (results[index] = await this.sender.send(message));
      } catch (error) {
        results[index] = error as PublishError;
        throw error;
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
  messages: readonly PublishMessage[],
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
  const shared = options.codec ? { schedules: setting.schedules, settings: { codec: options.codec } } : setting;
  return messages.map(({ subject, data, ...own }, index) =>
    toOutgoing(shared, subject, data, first === undefined ? own : { ...own, version: first + index }),
  );
}
