import type { InputHTMLAttributes, VNode } from 'preact';
import { useLayoutEffect, useRef } from 'preact/hooks';
import { nameOf, subjectOf } from '../data/findings.js';
import type { Handler } from '../data/history.js';
import type { Parameters } from '../links.js';
import { goTo, withParameters } from '../route.js';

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
  const choices = handlers.map((each) => [each.consumer, `${nameOf(each)} ${subjectOf(each)}`] as const);
  return { name: 'consumer', label: 'Handler', choices };
}

/** A form whose values are in the address. A field is applied when it is left, so what the form shows is what is selected. */
export function Filters({ filters, parameters }: Props): VNode {
  const cleared = Object.fromEntries([...filters.map(({ name }) => name), 'after'].map((name) => [name, undefined]));
  const apply = (name: string, typed: string): void => {
    // A key can begin or end with a space.
    const value = name === 'key' ? typed : typed.trim();
    if (value !== (parameters[name] ?? '')) goTo(withParameters({ [name]: value, after: undefined }));
  };
  return (
    <div class="filters" role="group" aria-label="Filters">
      {filters.map((filter) => (
        <label key={filter.name}>
          {filter.label}
          <Field filter={filter} value={parameters[filter.name] ?? ''} onValue={(value) => apply(filter.name, value)} />
        </label>
      ))}
      {filters.some(({ name }) => parameters[name]) && (
        <a class="button" href={withParameters(cleared)}>
          Clear
        </a>
      )}
    </div>
  );
}

interface FieldProps {
  value: string;
  onValue: (value: string) => void;
}

function Field({ filter: { choices, example, isTime }, value, onValue }: FieldProps & { filter: Filter }): VNode {
  if (isTime) return <TimeField value={value} onValue={onValue} />;
  if (!choices) return <Input attributes={{ placeholder: example }} value={value} onValue={onValue} />;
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
export function TimeField({ value, onValue }: FieldProps): VNode {
  const time = new Date(value);
  const local = Number.isNaN(+time)
    ? ''
    : new Date(+time - time.getTimezoneOffset() * 60_000).toISOString().slice(0, 16);
  return (
    <Input
      attributes={{ type: 'datetime-local', max: '9999-12-31T23:59' }}
      value={local}
      onValue={(typed) => onValue(typed && new Date(typed).toISOString())}
    />
  );
}

/** Reports its text on Enter or when it is left. Drawing the page again does not disturb what is being typed. */
function Input({ attributes, value, onValue }: FieldProps & { attributes: InputHTMLAttributes }): VNode {
  const input = useRef<HTMLInputElement | null>(null);
  useLayoutEffect(() => {
    input.current!.value = value;
  }, [value]);
  const report = (): void => {
    if (input.current && input.current.value !== value) onValue(input.current.value);
  };
  return (
    <input
      ref={input}
      {...attributes}
      autocapitalize="off"
      spellcheck={false}
      onBlur={report}
      onKeyDown={({ key }) => key === 'Enter' && report()}
    />
  );
}
