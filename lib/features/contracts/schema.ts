import * as check from '../../util/check.js';

/** The part of [Standard Schema](https://standardschema.dev) that a contract uses. Zod, Valibot and ArkType have it. */
export interface StandardSchema<Input = unknown, Output = Input> {
  /** The schema's standard properties. */
  readonly '~standard': {
    readonly version: 1;
    readonly vendor: string;
    readonly validate: (value: unknown) => unknown;
    readonly types?: { readonly input: Input; readonly output: Output } | undefined;
  };
}

/** What a contract checks its payload with: a Standard Schema, a class with class-validator's decorators, or `typeOnly()`. */
export type MessageSchema = StandardSchema | (new (...args: never[]) => object);

const ACCEPT_ALL: StandardSchema = {
  '~standard': { version: 1, vendor: 'nest-jetstream', validate: (value) => ({ value }) },
};

/**
 * Returns a schema that only the compiler checks. At run time it accepts any payload.
 *
 * @example
 * const OrderPaid = defineMessage('orders.{orderId}.paid', { schema: typeOnly<{ total: number }>() });
 */
export function typeOnly<Payload>(): StandardSchema<Payload> {
  return ACCEPT_ALL as StandardSchema<Payload>;
}

/** @internal */
export function isTypeOnly(schema: MessageSchema): boolean {
  return isStandardSchema(schema) && schema['~standard'].vendor === ACCEPT_ALL['~standard'].vendor;
}

/** @internal The test comes before the one for a class, because an ArkType schema is a function too. */
export function isStandardSchema(schema: unknown): schema is StandardSchema {
  return typeof (schema as Partial<StandardSchema> | null | undefined)?.['~standard']?.validate === 'function';
}

/** @internal */
export const checkSchema = check.isSecret(
  'a Standard Schema such as z.object({ ... }), a class with validation decorators, or the result of typeOnly<T>()',
  (schema) =>
    isStandardSchema(schema) || (typeof schema === 'function' && schema !== typeOnly && 'prototype' in schema),
);
