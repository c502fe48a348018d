import { inspect } from 'node:util';
import { refuseIfAny } from '../../core/errors.js';
import type { JetStreamContext } from '../../nest/context.js';
import { brand } from '../../util/brand.js';
import * as check from '../../util/check.js';
import { messageOf } from '../../util/error-text.js';
import { SubjectPattern } from '../../util/subject.js';
import { show } from '../../util/text.js';
import { PublishError } from '../publishing/publish-error.js';
import { checkSchema, type MessageSchema, type StandardSchema } from './schema.js';

/** What `defineMessage` takes besides the subject. */
export interface MessageDefinition<Schema extends MessageSchema = MessageSchema> {
  /** Checks the payload. A message carries the schema's input, and a handler gets its output. */
  readonly schema: Schema;
  /** What the message means, for the AsyncAPI document. */
  readonly description?: string | undefined;
  /** The payload's JSON Schema (draft 7) for the AsyncAPI document, if `schema` cannot produce one. */
  readonly jsonSchema?: object | undefined;
}

/** One kind of message: its subject and its payload. `defineMessage` creates it. */
export interface MessageContract<
  Template extends string = string,
  Schema extends MessageSchema = MessageSchema,
> extends MessageDefinition<Schema> {
  /** The subject, with `{name}` for each parameter. */
  readonly template: Template;
  /**
   * Returns the subject with these parameters, to publish on.
   *
   * @throws PublishError if a parameter is missing, empty or a wildcard, or contains a dot or whitespace.
   */
  subject(
    ...params: Template extends `${string}{${string}`
      ? [params: ParamsOf<Template, string | number | bigint>]
      : [params?: object]
  ): MessageSubject<InputOf<MessageDefinition<Schema>>>;
}

/** A contract's subject with its parameters filled in. A payload that is published on it is checked. */
export interface MessageSubject<Input = unknown> {
  /** The contract that the subject comes from. */
  readonly contract: MessageDefinition & { readonly template: string };
  /** The payload's type, for the compiler. It has no value at run time. */
  readonly input?: [Input];
  /** Returns the subject as text. */
  toString(): string;
}

/** The parameters of a subject such as `'orders.{orderId}.placed'`, as an object. */
export type ParamsOf<Template extends string, Value = string> = Template extends `${string}{${infer Name}}${infer Rest}`
  ? { readonly [Key in Name | keyof ParamsOf<Rest>]: Value }
  : Record<never, never>;

/** The payload that a publisher passes: the input of the contract's schema. */
export type InputOf<Contract extends MessageDefinition> = Contract['schema'] extends infer Schema
  ? Schema extends StandardSchema<infer Input, unknown>
    ? Input
    : Schema extends new (...args: never[]) => infer Instance
      ? { [Key in keyof Instance as Instance[Key] extends (...args: never[]) => unknown ? never : Key]: Instance[Key] }
      : never
  : never;

/** The payload that a handler gets: the output of the contract's schema. For a union of contracts, it is a union. */
export type PayloadOf<Contract extends MessageDefinition> = Contract['schema'] extends infer Schema
  ? Schema extends StandardSchema<unknown, infer Output>
    ? Output
    : Schema extends new (...args: never[]) => infer Instance
      ? Instance
      : never
  : never;

/**
 * The context of a handler with a contract. For a union of contracts, comparing `template` narrows `payload` and
 * `params`.
 *
 * @example
 * record(@Ctx() ctx: ContextOf<typeof OrderPlaced | typeof OrderPaid>) {
 *   if (ctx.template === OrderPlaced.template) this.totals.set(ctx.params.orderId, ctx.payload.total);
 * }
 */
export type ContextOf<Contract extends MessageContract> = Contract extends unknown
  ? JetStreamContext<ParamsOf<Contract['template']>> & {
      readonly template: Contract['template'];
      readonly payload: PayloadOf<Contract>;
    }
  : never;

const checkDefinition = check.object(
  {
    schema: checkSchema,
    description: check.is('a string', (value) => typeof value === 'string'),
    jsonSchema: check.is('an object', check.isObject),
  },
  ['schema'],
);

/**
 * Defines a message once, for its publishers and its handlers. The compiler checks its payload and its subject's
 * parameters, and the schema checks the payload when it is published and before it is handled.
 *
 * @param template The subject, with `{name}` for each token that varies.
 *
 * @example
 * export const OrderPlaced = defineMessage('orders.{orderId}.placed', { schema: z.object({ total: z.number() }) });
 *
 * await publisher.publish(OrderPlaced.subject({ orderId }), { total: 1999 });
 */
export function defineMessage<Template extends string, Schema extends MessageSchema>(
  template: Template,
  definition: MessageDefinition<Schema>,
): MessageContract<Template, Schema> {
  const problems = [...templateProblems(template), ...checkDefinition(definition, '')];
  refuseIfAny(problems.map((problem) => `defineMessage(${show(template)}): ${problem}`));
  return Object.freeze(new Contract(template, definition)) as unknown as MessageContract<Template, Schema>;
}

function templateProblems(template: string): string[] {
  try {
    new SubjectPattern(template);
  } catch (error) {
    return [`the subject is invalid: ${messageOf(error)}.`];
  }
  return /[*>]/.test(template)
    ? ['a contract cannot have a wildcard. Name each token that varies, as in {orderId}.']
    : [];
}

/** @internal */
export class Contract implements MessageContract {
  readonly schema: MessageSchema;
  readonly description: string | undefined;
  readonly jsonSchema: object | undefined;
  readonly pattern: SubjectPattern;

  constructor(
    readonly template: string,
    { schema, description, jsonSchema }: MessageDefinition,
  ) {
    this.schema = schema;
    this.description = description;
    this.jsonSchema = jsonSchema;
    this.pattern = new SubjectPattern(template);
  }

  subject(params?: object): ContractSubject {
    const tokens = this.template.split('.');
    for (const [name, position] of this.pattern.positions) {
      tokens[position] = this.tokenOf(name, (params as Record<string, unknown> | undefined)?.[name]);
    }
    return new ContractSubject(this, tokens.join('.'));
  }

  [inspect.custom](): string {
    return `defineMessage(${show(this.template)})`;
  }

  private tokenOf(name: string, value: unknown): string {
    const isUsable = typeof value === 'string' || typeof value === 'bigint' || Number.isSafeInteger(value);
    const token = isUsable ? String(value) : '';
    if (!/^[*>]?$|[.\s\p{Cc}]/u.test(token)) return token;
    throw new PublishError(
      'invalid',
      `Cannot publish to ${this.template}: {${name}} must be a whole number, or a non-empty string that is no ` +
        `wildcard and has no dot or whitespace, but it is ${show(value)}.`,
    );
  }
}
brand(Contract, 'Contract');

/** @internal */
export class ContractSubject implements MessageSubject<never> {
  constructor(
    readonly contract: Contract,
    private readonly text: string,
  ) {}

  toString(): string {
    return this.text;
  }

  toJSON(): string {
    return this.text;
  }

  [inspect.custom](): string {
    return show(this.text);
  }
}
brand(ContractSubject, 'ContractSubject');

/** @internal */
export const IS_CONTRACT = 'that is a contract. Pass the result of its subject() method.';

/** @internal Returns the subject as text, and its contract if it has one. Throws if it is a contract itself. */
export function readSubject(subject: string | MessageSubject): { text: string; contract?: Contract } {
  if (typeof subject === 'string') return { text: subject };
  if (subject instanceof Contract) throw new TypeError(IS_CONTRACT);
  return subject instanceof ContractSubject
    ? { text: subject.toString(), contract: subject.contract }
    : { text: subject as unknown as string };
}

/** @internal Returns a conversion from Nest's patterns to subjects that also takes contracts. */
export function acceptingContracts(toSubject: (pattern: string) => string): (pattern: unknown) => string {
  return (pattern) => (pattern instanceof Contract ? pattern.pattern.filter : toSubject(pattern as string));
}

/** @internal */
export const checkContracts = check.listOf(
  check.is('a contract from defineMessage()', (value) => value instanceof Contract),
);
