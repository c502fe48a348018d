import { headerBytes, MESSAGE_ID, type MessageHeaders } from '../../broker/headers.js';
import type { InstanceOrProvider } from '../../core/config/option-rules.js';
import type { Notifier } from '../../core/logging/notifier.js';
import { toError } from '../../util/error-text.js';
import type { Outgoing } from './outgoing.js';
import { PublishError } from './publish-error.js';

/** A message that is about to leave, after its contract's check and its encoding. Only its headers can be changed. */
export interface OutgoingMessage {
  /** `publish` for the publisher and `emit`, `outbox` for a row that is being written, and `request` for `send`. */
  readonly kind: 'publish' | 'outbox' | 'request';
  /** The subject that the message is sent on. */
  readonly subject: string;
  /** The message's id. */
  readonly id: string;
  /** The message's headers. Change them before you call `next`. */
  readonly headers: MessageHeaders;
  /** The payload as the caller passed it. */
  readonly payload: unknown;
  /** The encoded body. */
  readonly data: Uint8Array;
}

/**
 * A step around every publish, outbox write and request. It runs in the caller's async context.
 *
 * @example
 * const tenant: PublishInterceptor = {
 *   intercept(message, next) {
 *     message.headers.set('Tenant', tenants.current());
 *     return next();
 *   },
 * };
 */
export interface PublishInterceptor {
  /**
   * Call `next` once to send the message, or throw to refuse it. Once `next` is called, its outcome is the caller's,
   * whatever this method returns or throws.
   */
  intercept(message: OutgoingMessage, next: () => Promise<unknown>): Promise<unknown>;
}

/** @internal The module's `publishInterceptors`, outermost first. */
export class PublishInterceptors {
  readonly isEmpty: boolean;
  private instances: readonly PublishInterceptor[] | undefined;

  constructor(
    private readonly given: readonly InstanceOrProvider<PublishInterceptor>[],
    private readonly notifier: Notifier,
  ) {
    this.isEmpty = given.length === 0;
    if (given.every((each) => typeof each !== 'function')) this.instances = given;
  }

  /** Call it once the application's providers exist. */
  resolve(instanceOf: (given: InstanceOrProvider<PublishInterceptor>) => PublishInterceptor): void {
    this.instances ??= this.given.map(instanceOf);
  }

  async around<Result>(
    kind: OutgoingMessage['kind'],
    message: Outgoing,
    send: (message: Outgoing) => Promise<Result>,
    refusal = (reason: string): Error =>
      new PublishError('refused', `Cannot publish to ${message.subject}: ${reason}.`),
  ): Promise<Result> {
    const { instances } = this;
    if (!instances) {
      const fix = "Publish in a lifecycle hook, or pass the interceptor as an instance, from forRootAsync's `inject`";
      throw refusal(`a class in \`publishInterceptors\` is not available before the application starts. ${fix}`);
    }
    const { subject, id, headers, payload, data } = message;
    const view: OutgoingMessage = Object.freeze({ kind, subject, id, headers, payload, data });
    const idHeader = headers.get(MESSAGE_ID);
    const from = (index: number): Promise<Result> => {
      const interceptor = instances[index];
      if (interceptor) return this.run(interceptor, view, () => from(index + 1), refusal);
      if (headers.get(MESSAGE_ID) === idHeader) return send({ ...message, size: data.length + headerBytes(headers) });
      return Promise.reject(refusal(`an interceptor changed ${MESSAGE_ID}. Use the option \`id\` instead`));
    };
    return from(0);
  }

  /** An interceptor can neither hide a failure nor fail a message that was sent, which its caller would send again. */
  private async run<Result>(
    interceptor: PublishInterceptor,
    message: OutgoingMessage,
    rest: () => Promise<Result>,
    refusal: (reason: string) => Error,
  ): Promise<Result> {
    let sending: Promise<Result> | undefined;
    let ended: Promise<[PromiseSettledResult<Result>]> | undefined;
    let hasReturned = false;
    const next = (): Promise<Result> => {
      if (sending || hasReturned) throw new Error('A publish interceptor may call next() once, before it returns');
      sending = new Promise((resolve) => resolve(rest()));
      ended = Promise.allSettled([sending]);
      return sending;
    };
    try {
      await interceptor.intercept(message, next);
    } catch (error) {
      if (!ended) throw error;
      const [result] = await ended;
      if (result.status === 'fulfilled' || result.reason !== error) {
        this.notifier.report(toError(error), { source: 'hook', subject: message.subject });
      }
    } finally {
      hasReturned = true;
    }
    return sending ?? Promise.reject(refusal('an interceptor returned without calling next()'));
  }
}
