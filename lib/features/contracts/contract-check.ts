import type { Delivery, Outcome } from '../../core/delivery/delivery.js';
import { MessageState } from '../../core/delivery/message-state.js';
import type { Step } from '../../core/delivery/pipeline.js';
import { InvalidPayload } from '../../core/errors.js';
import type { Contract } from './contract.js';
import { loadValidatorOf, validate } from './validation.js';

/** A message that has passed its contract. */
export interface Checked {
  readonly contract: Contract;
  /** The schema's output. */
  readonly payload: unknown;
}

const CHECKED = new MessageState<Checked & { wasHandled: boolean }>('checked');

/** Returns `undefined` if the message's handler has no contract. */
export function checkedOf(message: object): Checked | undefined {
  return CHECKED.get(message);
}

/** Checks each message of one handler against the first of its contracts that matches the subject. */
export class ContractCheck implements Step {
  constructor(private readonly contracts: readonly Contract[]) {
    for (const { schema } of contracts) loadValidatorOf(schema);
  }

  async intercept(delivery: Delivery, next: () => Promise<Outcome>): Promise<Outcome> {
    await this.check(delivery);
    return next();
  }

  /** Stores the result on the message, where `checkedOf` finds it. */
  async check(delivery: Delivery): Promise<void> {
    const { subject } = delivery;
    const contract = this.contracts.find(({ pattern }) => pattern.matches(subject));
    if (!contract) {
      throw new InvalidPayload(`No contract of the handler matches ${subject}. Add one to \`messages\`, and redrive.`);
    }
    CHECKED.set(delivery, { contract, payload: await validate(contract, delivery.payload), wasHandled: false });
  }

  /**
   * Calls the handler. A transaction or a batch can run again within one attempt. Its messages are then checked again,
   * because the first call may have changed their payloads.
   */
  handle(messages: readonly Delivery[], call: () => Promise<Outcome>): Promise<Outcome> {
    const handled = messages.filter((message) => CHECKED.get(message)!.wasHandled);
    if (handled.length > 0) {
      return Promise.all(handled.map((message) => this.check(message))).then(() => this.handle(messages, call));
    }
    for (const message of messages) CHECKED.get(message)!.wasHandled = true;
    return call();
  }
}
