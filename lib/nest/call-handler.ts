import { HttpException, HttpStatus } from '@nestjs/common';
import { type BaseRpcContext, type MessageHandler, RpcException } from '@nestjs/microservices';
import { isObservable, lastValueFrom } from 'rxjs';
import { ACK, type DeadLetterReason, type Outcome } from '../delivery/delivery.js';
import { isNonRetryable, isRetryAfter } from '../errors.js';
import { isObject } from '../util/check.js';
import { toError } from '../util/error-text.js';
import { show } from '../util/text.js';
import { Captured } from './error-capture.js';
import { currentInvocation, type Ending, Invocation, isPromiseLike, wasThrownByMethod } from './invocation.js';

export type HandlerContext = BaseRpcContext & { readonly transaction?: unknown };

/** Nest's pipeline for one method. */
export interface NestHandler {
  readonly pipeline: MessageHandler;
  /** What the method's wrapper knows itself by. */
  readonly identity: object;
  readonly hasFilters: boolean;
}

/**
 * Runs Nest's pipeline to the end, and the method too if it outlives that. Rejects with the handler's own error.
 * An error that came after the method had succeeded goes to `onLateError` instead.
 */
export function callHandler(
  { pipeline, identity, hasFilters }: NestHandler,
  payload: unknown,
  context: HandlerContext,
  onLateError: (error: Error) => void,
): Promise<Outcome> {
  const inTransaction = context.transaction !== undefined;
  if (hasFilters) {
    const invocation = new Invocation(identity, true, inTransaction);
    return follow(currentInvocation.run(invocation, pipeline, payload, context), invocation, onLateError);
  }
  // Behind interceptors nothing has run yet: it starts with the subscription, and so within the invocation.
  const answer = pipeline(payload, context);
  const followAnswer = (): Promise<Outcome> =>
    follow(answer, new Invocation(identity, false, inTransaction), onLateError);
  return answer.then((result) => (isObservable(result) ? followAnswer() : ACK), followAnswer);
}

async function follow(
  answer: Promise<unknown>,
  invocation: Invocation,
  onLateError: (error: Error) => void,
): Promise<Outcome> {
  let ending: Ending = { failed: false };
  try {
    const result = await answer;
    if (result instanceof Captured) throw result.error;
    await currentInvocation.run(invocation, exhaust, result);
  } catch (error) {
    ending = { failed: true, error };
  }
  await invocation.finish();
  return judge(ending, invocation, onLateError);
}

/** An async filter behind an interceptor emits its Observable as a value, so results are unwrapped until none is left. */
async function exhaust(result: unknown): Promise<void> {
  while (isObservable(result) || isPromiseLike(result)) {
    result = await (isObservable(result) ? lastValueFrom(result, { defaultValue: undefined }) : result);
  }
}

function judge(ending: Ending, invocation: Invocation, onLateError: (error: Error) => void): Outcome {
  const { method } = invocation;
  // From the outside in: what came out of the filters, what went into them, and what the method threw.
  const errors = [ending, invocation.caught, method].flatMap((each) => (each?.failed ? [each.error] : []));
  if (errors.length === 0 && invocation.isCutShort) {
    throw new Error("An interceptor stopped the handler's Observable before it completed, so nothing is committed");
  }
  if (errors.length === 0) return ACK;
  const original = errors.at(-1);
  if (method && !method.failed) {
    onLateError(readable(original));
    return ACK;
  }
  const intent = errors.find((error) => isNonRetryable(error) || isRetryAfter(error));
  if (intent) throw intent;
  const reason = method ? undefined : rejectionOf(original);
  if (reason) return { kind: 'terminate', reason, error: readable(original) };
  throw readable(original);
}

/** Whether a guard or a pipe turned the message down, as opposed to failing at its job. */
function rejectionOf(error: unknown): DeadLetterReason | undefined {
  if (!(error instanceof Error) || wasThrownByMethod(error)) return undefined;
  if (error instanceof RpcException && error.message === 'Forbidden resource') return 'refused';
  const cause: unknown = error instanceof RpcException ? error.getError() : error;
  if (Array.isArray(cause)) return 'invalid';
  const status = cause instanceof HttpException ? (cause.getStatus() as HttpStatus) : undefined;
  if (status === HttpStatus.UNAUTHORIZED || status === HttpStatus.FORBIDDEN) return 'refused';
  return status === HttpStatus.BAD_REQUEST || status === HttpStatus.UNPROCESSABLE_ENTITY ? 'invalid' : undefined;
}

/** Nest's exceptions keep what went wrong, such as the invalid fields, outside their message. */
function readable(thrown: unknown): Error {
  const error = toError(thrown);
  const body =
    error instanceof HttpException ? error.getResponse() : error instanceof RpcException ? error.getError() : undefined;
  const lines = detailsOf(body);
  if (lines.length === 0) return error;
  return Object.assign(new Error(`${error.message}: ${lines.join('; ')}`), {
    name: error.name,
    stack: error.stack,
  });
}

function detailsOf(body: unknown): string[] {
  const { message, errors } = isObject(body) ? body : { message: body, errors: undefined };
  const list = [message, errors].find(Array.isArray);
  if (list) return list.flatMap((detail) => linesOf(detail, []));
  // ValidationPipe's grouped format, with the messages under their fields.
  const groups = isObject(message) ? Object.entries(message) : [];
  return groups.flatMap(([field, details]) => [details].flat().flatMap((detail) => linesOf(detail, [field])));
}

/** Takes a message, a class-validator error or a Standard Schema issue. Their values stay out, as this is logged. */
function linesOf(detail: unknown, path: readonly unknown[]): string[] {
  if (typeof detail === 'string') return [path.length > 0 ? `${path.map(String).join('.')}: ${detail}` : detail];
  if (!isObject(detail)) return [show(detail)];
  const { property, constraints, children, message } = detail;
  if (isObject(constraints) || Array.isArray(children)) {
    const inner = [Object.values(constraints ?? {}), children ?? []].flat();
    return inner.flatMap((each) => linesOf(each, property === undefined ? path : [...path, property]));
  }
  if (typeof message !== 'string' || !Array.isArray(detail.path)) return [show(detail)];
  return linesOf(
    message,
    detail.path.map((segment: unknown) => (isObject(segment) ? segment.key : segment)),
  );
}
