import { refuseIfAny } from '../errors.js';
import type { ReadyHandler } from './consumer-kind.js';

/** Returns true for a bound consumer with `max_deliver`. The transport never sets that on a consumer of its own. */
export function hasMaxDeliver({ state }: ReadyHandler): boolean {
  return state.config.max_deliver! > 0;
}

/** Refuses `max_deliver` for handlers with this option. The option makes messages wait, so they may be handed back. */
export function refuseMaxDeliver(handlers: readonly ReadyHandler[], option: string): void {
  const refused = handlers.filter((each) => hasMaxDeliver(each) && Reflect.get(each.route.options, option));
  refuseIfAny(
    refused.map(
      ({ route }) =>
        `${route.label}: \`${option}\` hands waiting messages back at shutdown, which the bound consumer's \`max_deliver\` ` +
        'would count against them. Remove one of the two.',
    ),
  );
}
