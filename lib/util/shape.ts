import { isObject } from './check.js';

/** Tests a value that was read from storage. */
export type Shape = (value: unknown) => boolean;

export const text: Shape = (value) => typeof value === 'string';
export const flag: Shape = (value) => typeof value === 'boolean';
export const number: Shape = (value) => Number.isFinite(value);
export const count: Shape = (value) => Number.isSafeInteger(value) && (value as number) >= 0;
export const date: Shape = (value) => typeof value === 'string' && !Number.isNaN(Date.parse(value));

export function oneOf(...values: unknown[]): Shape {
  return (value) => values.includes(value);
}

export function optional(shape: Shape): Shape {
  return (value) => value === undefined || shape(value);
}

export function nullable(shape: Shape): Shape {
  return (value) => value === null || shape(value);
}

export function listOf(item: Shape): Shape {
  return (value) => Array.isArray(value) && value.every(item);
}

export function pair(first: Shape, second: Shape): Shape {
  return (value) => Array.isArray(value) && first(value[0]) && second(value[1]);
}

export function mapOf(item: Shape): Shape {
  return (value) => isObject(value) && Object.values(value).every(item);
}

/** Tests an object's fields. Other fields are allowed, because a newer version of the library may have written them. */
export function object(fields: Readonly<Record<string, Shape>>): Shape {
  const entries = Object.entries(fields);
  return (value) => isObject(value) && entries.every(([name, shape]) => shape(value[name]));
}

/** Returns `undefined` unless the text is JSON of that shape. */
export function parse<T>(json: string, shape: Shape): T | undefined {
  try {
    const value: unknown = JSON.parse(json);
    return shape(value) ? (value as T) : undefined;
  } catch {
    return undefined;
  }
}
