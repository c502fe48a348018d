import type { DeadLetterFilter } from '../admin/selection.js';
import { blockedKeyFilterOf } from '../features/ordering/keys/order-store.js';
import { show } from '../util/text.js';
import { usage } from './exit.js';
import { escaped, note } from './output.js';
import type { Session } from './session.js';
import { shortened } from './table.js';

/**
 * Returns the filter with the parked key that `--key` stands for. Tables escape and shorten a key, and error messages
 * quote it, so an operator may have copied any of these forms. A key that is spelled exactly as typed comes first.
 *
 * @param mustBeExact Refuses the other forms, because the key that was meant may be gone and another may look like it.
 */
export async function withParkedKey<F extends DeadLetterFilter>(
  { assembly }: Session,
  filter: F,
  mustBeExact = false,
): Promise<F> {
  const { key: typed, consumer } = filter;
  if (typed === undefined) return filter;
  const { store } = assembly.ordering;
  const consumers = (await assembly.control.allConsumers())
    .filter((record) => record.kind === 'ordered' && (!consumer || record.consumer === consumer))
    .map((record) => record.consumer);
  for (const name of consumers) {
    for await (const { value } of store.blockedKeys.all(blockedKeyFilterOf(name, typed))) if (value) return filter;
  }
  const wanted = cleaned(typed);
  let found: string | undefined;
  for (const name of wanted ? consumers : []) {
    for await (const { key, state } of store.allBlockedKeys(name)) {
      if (state !== 'parked' || key === found || !formsOf(key).includes(wanted)) continue;
      if (found !== undefined) {
        usage(`Several parked keys look like ${show(typed)}. Give the whole key, as \`dlq list --json\` has it.`);
      }
      found = key;
    }
  }
  if (found === undefined) return filter;
  if (mustBeExact) {
    usage(
      `No key ${show(typed)} is parked, but ${show(found)} is. Give the exact key, or leave out --yes to confirm it.`,
    );
  }
  note(`--key stands for the parked key ${show(found)}.`);
  return { ...filter, key: found };
}

function formsOf(key: string): string[] {
  return [key, escaped(key), escaped(shortened(key)), escaped(show(key)), JSON.stringify(key)].map(cleaned);
}

function cleaned(text: string): string {
  return text.trim().normalize();
}
