import {
  type DeadLetterReason,
  type Delivery,
  type DeliveryInterceptor,
  later,
  type Outcome,
} from '../../core/delivery/delivery.js';
import { toError } from '../../util/error-text.js';

/** Options of {@link DeadLetterInterceptor}. */
export interface DeadLetterOptions {
  /** Stores the letter durably. Called again for the same message after a failure or a crash. */
  store: (delivery: Delivery, reason: DeadLetterReason, error: Error) => Promise<void>;
  /** Told when `store` fails. Must not throw. */
  onError: (error: Error, delivery: Delivery) => void;
}

/** Lets a message be terminated only once its dead letter is stored. Every handler has one. */
export class DeadLetterInterceptor implements DeliveryInterceptor {
  constructor(private readonly options: DeadLetterOptions) {}

  /** While the letter cannot be stored, the message is handed back instead, with a growing delay. */
  intercept(delivery: Delivery, next: () => Promise<Outcome>): Promise<Outcome> {
    return next().then((outcome) => this.afterFailure(delivery, outcome));
  }

  /** @internal */
  afterFailure(delivery: Delivery, outcome: Outcome): Outcome | Promise<Outcome> {
    return outcome.kind === 'terminate' ? this.store(delivery, outcome) : outcome;
  }

  private async store(delivery: Delivery, outcome: Outcome & { kind: 'terminate' }): Promise<Outcome> {
    try {
      await this.options.store(delivery, outcome.reason, outcome.error);
      return outcome;
    } catch (error) {
      this.options.onError(toError(error), delivery);
      return later(delivery);
    }
  }
}
