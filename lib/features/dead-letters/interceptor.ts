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
  /** Stores the dead letter durably. It is called again for the same message after a failure or a crash. */
  store: (delivery: Delivery, reason: DeadLetterReason, error: Error) => Promise<void>;
  /** Is called when `store` fails. It must not throw. */
  onError: (error: Error, delivery: Delivery) => void;
}

/** Stores a message in the dead-letter queue before the message is terminated. Every handler has one. */
export class DeadLetterInterceptor implements DeliveryInterceptor {
  constructor(private readonly options: DeadLetterOptions) {}

  /** If the dead letter cannot be stored, the message is handed back instead, with a growing delay. */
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
