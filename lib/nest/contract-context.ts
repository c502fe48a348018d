import { type Checked, checkedOf } from '../features/contracts/contract-check.js';
import { type ContextSource, JetStreamContext } from './context.js';

/** The context that `ContextOf` describes. */
export class ContractContext extends JetStreamContext {
  readonly template: string;
  // This is a `#private` field, so that logging the context does not print the payload.
  readonly #checked: Checked;

  constructor(delivery: ContextSource, checked: Checked) {
    super(delivery);
    this.template = checked.contract.template;
    this.#checked = checked;
  }

  get payload(): unknown {
    return this.#checked.payload;
  }

  override get params(): Readonly<Record<string, string>> {
    return { ...super.params, ...this.#checked.contract.pattern.params(this.subject) };
  }
}

export function contextOf(delivery: ContextSource): JetStreamContext {
  const checked = checkedOf(delivery);
  return checked ? new ContractContext(delivery, checked) : new JetStreamContext(delivery);
}

/** Returns what the handler and its key functions get: the schema's output, or else the decoded payload. */
export function payloadOf(delivery: { readonly payload: unknown }): unknown {
  return (checkedOf(delivery) ?? delivery).payload;
}
