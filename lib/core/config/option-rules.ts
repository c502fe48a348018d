import * as check from '../../util/check.js';
import type { SubjectPattern } from '../../util/subject.js';
import type { RouteOptions } from './route-options.js';

/** An object, or the class of a singleton provider of the application. */
export type InstanceOrProvider<T> = T | (abstract new (...args: never[]) => T);

/** @internal The rules for a feature's handler option. `Options` are the options that the feature reads. */
export interface OptionRules<Options = unknown> {
  /** Checks the option's own value. */
  readonly check: check.Check;
  /** The options that conflict with this one, each with the reason. */
  readonly conflicts?: Readonly<Record<string, string>>;
  /** Returns any other mistakes. It is called only if the option is set, and all options have passed their checks. */
  problems?(options: RouteOptions & Options, pattern: SubjectPattern | undefined): string[];
}

/** @internal Returns a check that also accepts `false`, with which a handler overrides `defaults`. */
export function falseOr(other: check.Check): check.Check {
  return (value, path) => (value === false ? [] : other(value, path));
}

/** @internal Checks an `InstanceOrProvider`. */
export function implementing(method: string): check.Check {
  return check.isSecret(`an object with the method ${method}(), or the class of such a provider`, (value) => {
    const instance: unknown = typeof value === 'function' ? value.prototype : value;
    return typeof value === 'function'
      ? instance !== undefined
      : check.isObject(instance) && typeof instance[method] === 'function';
  });
}
