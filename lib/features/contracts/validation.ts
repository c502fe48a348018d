import { ValidationPipe } from '@nestjs/common';
import { DecodeError } from '../../core/delivery/json.js';
import { InvalidPayload } from '../../core/errors.js';
import { clip } from '../../util/text.js';
import { validationLines } from '../../util/thrown-value.js';
import type { Contract } from './contract.js';
import { isStandardSchema, type MessageSchema, type StandardSchema } from './schema.js';

/** The error's text is limited, because a list of 10,000 items can have a mistake in each. */
const MAX_LINES = 10;
const MAX_LINE_LENGTH = 200;
const DATE_HINT =
  'JSON carries a date as text, so the schema must convert it, as z.coerce.date() and @Type(() => Date) do';
/** class-validator's wording for a class that it has no rule for. */
const NO_RULES = 'an unknown value was passed to the validate function';

interface Issue {
  readonly message: string;
  readonly path?: readonly unknown[] | undefined;
  readonly received?: unknown;
  readonly errors?: readonly (readonly Issue[])[];
  readonly issues?: readonly Issue[];
}

type Result = { readonly value: unknown; readonly issues?: undefined } | { readonly issues: readonly Issue[] };

interface ZodSchema {
  safeParseAsync(value: unknown): Promise<{ data?: unknown; error?: { issues: Issue[] } }>;
}

/** Carries class-validator's errors out of the pipe. */
class Rejection extends Error {
  constructor(readonly lines: string[]) {
    super();
  }
}

let pipe: ValidationPipe | undefined;

/**
 * Returns the output of the contract's schema.
 *
 * @throws InvalidPayload if the schema rejects the payload, and otherwise whatever the schema throws.
 */
export async function validate({ template, schema }: Contract, payload: unknown): Promise<unknown> {
  const result = await (isStandardSchema(schema) ? runStandard(schema, payload) : runClass(schema, payload));
  if (!result.issues) return result.value;
  const issues = result.issues.flatMap((issue) => withinUnion(issue));
  const shown = issues.slice(0, MAX_LINES).map((issue) => ({ message: withoutValue(issue), path: issue.path ?? [] }));
  const lines = validationLines(shown).map((line) => clip(line, MAX_LINE_LENGTH));
  if (issues.length > MAX_LINES) lines.push(`and ${issues.length - MAX_LINES} more`);
  if (/expected date(?!, received Date)|a Date instance/i.test(lines.join())) lines.push(DATE_HINT);
  throw new InvalidPayload(`The payload does not match the contract ${template}: ${lines.join('; ')}`);
}

/** Returns false for an error that the schema threw itself, which may be temporary. */
export function isAboutPayload(error: unknown): boolean {
  return error instanceof InvalidPayload || error instanceof DecodeError;
}

/** Zod and Valibot say only that no member of a union fits, and nest the members' own issues. */
function withinUnion(issue: Issue): Issue[] {
  const nested = [issue.errors?.flat(), issue.issues].find((each) => each?.length);
  if (!nested) return [issue];
  return nested.flatMap((each) => withinUnion({ ...each, path: [...(issue.path ?? []), ...(each.path ?? [])] }));
}

/** Valibot's messages end with the value, which could be a card number. */
function withoutValue({ message, received }: Issue): string {
  const isValue = typeof received === 'string' && /^["\d-]/.test(received) && message.endsWith(received);
  return isValue ? `${message.slice(0, -received.length)}[hidden]` : message;
}

/** Loads class-validator if the schema needs it, so that Nest reports a missing package at start. */
export function loadValidatorOf(schema: MessageSchema): void {
  if (!isStandardSchema(schema)) classPipe();
}

async function runStandard(schema: StandardSchema, payload: unknown): Promise<Result> {
  const standard = schema['~standard'];
  if (standard.vendor !== 'zod' || !('safeParseAsync' in schema)) return standard.validate(payload) as Result;
  // Zod's standard method tries a synchronous parse first. That runs an async refinement twice, and drops the first
  // promise, whose rejection would end the process.
  const { data, error } = await (schema as ZodSchema).safeParseAsync(payload);
  return error ? { issues: error.issues } : { value: data };
}

async function runClass(metatype: Exclude<MessageSchema, StandardSchema>, payload: unknown): Promise<Result> {
  try {
    return { value: await classPipe().transform(payload, { type: 'body', metatype }) };
  } catch (error) {
    if (!(error instanceof Rejection)) throw error;
    const noRules = 'its class has no class-validator decorator, or is nested without @Type()';
    return { issues: error.lines.map((line) => ({ message: line.replace(NO_RULES, noRules) })) };
  }
}

function classPipe(): ValidationPipe {
  return (pipe ??= new ValidationPipe({
    transform: true,
    // Without this, a class that has no validation decorator would accept every payload.
    forbidUnknownValues: true,
    exceptionFactory: (errors) => new Rejection(validationLines(errors)),
  }));
}
