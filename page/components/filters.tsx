import type { VNode } from 'preact';
import { useState } from 'preact/hooks';
import { nameOf } from '../data/findings.js';
import type { Handler } from '../data/history.js';
import type { Parameters } from '../links.js';
import { withParameters } from '../route.js';

export interface Filter {
  /** The parameter in the address. */
  name: string;
  label: string;
  example?: string;
  choices?: readonly (readonly [value: string, text: string])[];
  isTime?: boolean;
}

interface Props {
  filters: readonly Filter[];
  parameters: Parameters;
}

export function handlerFilter(handlers: readonly Handler[]): Filter {
  const choices = handlers.map((each) => [each.consumer, `${nameOf(each)} ${each.handler?.subject ?? ''}`] as const);
  return { name: 'consumer', label: 'Handler', choices };
}

/** A form whose values are in the address. */
export function Filters({ filters, parameters }: Props): VNode {
  const applied = JSON.stringify(filters.map(({ name }) => parameters[name]));
  // What is being typed is dropped when the address changes, as with the browser's back button.
  const [draft, setDraft] = useState<{ of: string; values: Parameters }>({ of: applied, values: {} });
  const typed = draft.of === applied ? draft.values : {};
  const apply = (event: Event): void => {
    event.preventDefault();
    const values = Object.entries(typed).map(([name, value = '']) => [name, name === 'key' ? value : value.trim()]);
    setDraft({ of: applied, values: {} });
    location.hash = withParameters({ ...(Object.fromEntries(values) as Parameters), after: undefined });
  };
  const cleared = Object.fromEntries([...filters.map(({ name }) => name), 'after'].map((name) => [name, undefined]));
  return (
    <form class="filters" aria-label="Filters" onSubmit={apply}>
      {filters.map((filter) => (
        <label key={filter.name}>
          {filter.label}
          <Field
            filter={filter}
            value={typed[filter.name] ?? parameters[filter.name] ?? ''}
            onValue={(value) => setDraft({ of: applied, values: { ...typed, [filter.name]: value } })}
          />
        </label>
      ))}
      <div class="actions">
        <button type="submit">Filter</button>
        {filters.some(({ name }) => parameters[name]) && (
          <a class="button" href={withParameters(cleared)}>
            Clear
          </a>
        )}
      </div>
    </form>
  );
}

function Field({ filter, value, onValue }: { filter: Filter; value: string; onValue: (value: string) => void }): VNode {
  const { choices, example, isTime } = filter;
  if (isTime) return <TimeField value={value} onValue={onValue} />;
  if (!choices) {
    return (
      <input
        value={value}
        placeholder={example}
        spellcheck={false}
        onInput={(event) => onValue(event.currentTarget.value)}
      />
    );
  }
  const isListed = !value || choices.some(([choice]) => choice === value);
  return (
    <select value={value} onChange={(event) => onValue(event.currentTarget.value)}>
      <option value="">Any</option>
      {!isListed && <option value={value}>{value}</option>}
      {choices.map(([choice, text]) => (
        <option key={choice} value={choice}>
          {text}
        </option>
      ))}
    </select>
  );
}

/** Shows a time in the reader's zone. Its value is in UTC, so that a link means the same to everyone. */
export function TimeField({ value, onValue }: { value: string; onValue: (value: string) => void }): VNode {
  const time = new Date(value);
  const local = Number.isNaN(+time)
    ? ''
    : new Date(+time - time.getTimezoneOffset() * 60_000).toISOString().slice(0, 16);
  return (
    <input
      type="datetime-local"
      max="9999-12-31T23:59"
      value={local}
      onChange={({ currentTarget }) => onValue(currentTarget.value && new Date(currentTarget.value).toISOString())}
    />
  );
}
