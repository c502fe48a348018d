import type { Context } from '../../core/context.js';
import type { DeadLetterReason } from '../../core/delivery/delivery.js';
import type { Step } from '../../core/delivery/pipeline.js';
import { type FailedMessage, fieldsOf, infoOf, nameOf } from '../../core/logging/failures.js';
import { GIVEN_UP } from '../../core/retries/attempt-history.js';
import { runInContext } from '../../util/async-context.js';
import { messageOf } from '../../util/error-text.js';
import { show } from '../../util/text.js';
import { DeadLetterInterceptor } from './interceptor.js';
import type { DeadLetterStore, Failed } from './store.js';

/** Adds messages to the dead-letter queue, and reports each one to the log, the hooks and the listeners. */
export class DeadLetterQueue {
  /** The label of each consumer's handler, for the log. */
  readonly labels = new Map<string, string>();
  /** The step that stores a message's dead letter before the message is terminated. */
  readonly step: Step;

  constructor(
    private readonly context: Context,
    readonly store: DeadLetterStore,
  ) {
    this.step = new DeadLetterInterceptor({
      store: (delivery, reason, error) => this.add(delivery, reason, error),
      onError: context.notifier.reporter('dead-letter'),
    });
  }

  /**
   * Stores and reports a dead letter. It is safe to repeat: an existing dead letter is not stored or reported again.
   */
  async add(
    failed: Failed & FailedMessage,
    reason: DeadLetterReason,
    error: Error,
    givenUp = GIVEN_UP.get(failed),
  ): Promise<void> {
    let id: string | undefined;
    try {
      id = await this.store.add(failed, reason, error, givenUp);
    } catch (cause) {
      throw new Error(`A dead letter could not be stored, so its message is kept: ${messageOf(cause)}.`, { cause });
    }
    if (id !== undefined) this.announce(failed, reason, error, id);
  }

  /** Reports a dead letter that has been stored, here or in the backlog of a parked key. */
  announce(
    failed: FailedMessage,
    reason: DeadLetterReason,
    error: Error,
    deadLetterId: string | undefined,
    parkedKey?: string,
  ): void {
    const { notifier, settings } = this.context;
    const { consumer, subject, sequence } = failed;
    runInContext(failed.context, () => {
      const info = infoOf(this.labels.get(consumer) ?? consumer, failed);
      const id = deadLetterId === undefined ? '' : ` with the id ${deadLetterId}`;
      const parked = parkedKey === undefined ? '' : `, and its key ${show(parkedKey)} is parked`;
      const text = `${nameOf(info)} is a dead letter of ${consumer}${id}${parked}, ${reason}`;
      const onDeadLetter = settings.logging?.onDeadLetter;
      notifier.logUnlessHooked(
        { topic: 'dead letter', level: 'error', text, error, fields: { ...fieldsOf(info), reason, deadLetterId } },
        onDeadLetter && (() => onDeadLetter(error, { ...info, reason, deadLetterId })),
      );
      notifier.emit('deadLetter', { consumer, subject, sequence, reason, error });
    });
  }
}
