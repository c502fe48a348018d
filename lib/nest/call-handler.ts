import { HttpException, HttpStatus } from '@nestjs/common';
import { type BaseRpcContext, type MessageHandler, RpcException } from '@nestjs/microservices';
import { isObservable, lastValueFrom, type Observable } from 'rxjs';
import { ACK, type DeadLetterReason, type Outcome } from '../core/delivery/delivery.js';
import type { HeldMessage } from '../core/delivery/held-message.js';
import { isNonRetryable } from '../core/errors.js';
import { requestedRetry } from '../core/retries/requested-retry.js';
import { type AsyncContext, currentContext, runInContext } from '../util/async-context.js';
import { messageOf, toError } from '../util/error-text.js';
import { bodyOf, fieldOf, tryTo, validationLines } from '../util/thrown-value.js';
import { Captured } from './error-capture.js';
import { guardHints } from './http-only.js';
import { currentInvocation, type Ending, Invocation, takeContextOf, wasThrownByMethod } from './invocation.js';

export type HandlerContext = BaseRpcContext & { readonly transaction?: unknown };

/** Nest's pipeline for one method. */
export interface NestHandler {
  readonly pipeline: MessageHandler;
  /** The object by which the method's watcher recognises its own invocations. */
  readonly identity: object;
  readonly hasFilters: boolean;
}

/** Receives what happens during the calls of one handler. */
export interface CallObserver {
  /** True if a message can fail or time out without an error passing through Nest, for example when a commit fails. */
  readonly needsContextEarly: boolean;
  /** Called for an error that was thrown after the method had succeeded. */
  onLateError(error: Error, held: HeldMessage): void;
  /** Called with advice about a guard or a filter that was written for HTTP. */
  onHint(hint: string): void;
}

/**
 * Runs Nest's pipeline, and waits for the method too if it outlives the pipeline. Rejects with the handler's own error.
 */
export function callHandler(
  { pipeline, identity, hasFilters }: NestHandler,
  payload: unknown,
  context: HandlerContext,
  messages: readonly HeldMessage[],
  observer: CallObserver,
): Promise<Outcome> {
  const begin = (): Invocation =>
    new Invocation(identity, hasFilters, context.transaction !== undefined, (started) => setContext(messages, started));
  const invocation = hasFilters ? begin() : undefined;
  // With interceptors, the method only starts when the result is subscribed to, which happens inside the invocation.
  const answer = invocation
    ? currentInvocation.run(invocation, pipeline, payload, context)
    : pipeline(payload, context);
  // Any `enterWith` of a guard that the method can see has already been called at this point.
  if (observer.needsContextEarly) setContext(messages, currentContext());
  if (invocation) return follow(answer, invocation, messages, observer);
  const followAnswer = (): Promise<Outcome> => follow(answer, begin(), messages, observer);
  return answer.then((result) => (isObservable(result) ? followAnswer() : ACK), followAnswer);
}

function setContext(messages: readonly HeldMessage[], context: AsyncContext): void {
  for (const held of messages) held.context = context;
}

async function follow(
  answer: Promise<unknown>,
  invocation: Invocation,
  messages: readonly HeldMessage[],
  observer: CallObserver,
): Promise<Outcome> {
  let ending: Ending = { failed: false };
  try {
    let result = await answer;
    if (result instanceof Captured) throw result.error;
    // This is a loop, because an async filter behind an interceptor emits its Observable as a value.
    while (isObservable(result)) result = await currentInvocation.run(invocation, lastValueOf, result);
  } catch (error) {
    ending = { failed: true, error };
  }
  const running = invocation.finish();
  if (running) await running;
  return decideOutcome(ending, invocation, messages, observer);
}

function lastValueOf(values: Observable<unknown>): Promise<unknown> {
  return lastValueFrom(values, { defaultValue: undefined });
}

function decideOutcome(
  ending: Ending,
  invocation: Invocation,
  messages: readonly HeldMessage[],
  observer: CallObserver,
): Outcome {
  const { method } = invocation;
  // From the outside in: what came out of the filters, what went into them, and what the method threw.
  const thrown = [ending, invocation.caught, method].flatMap((each) => (each?.failed ? [each.error] : []));
  if (thrown.length === 0 && invocation.isCutShort) {
    throw new Error("An interceptor stopped the handler's Observable before it completed, so nothing is committed");
  }
  if (thrown.length === 0) return ACK;
  const context = takeContextOf(thrown.at(-1)) ?? invocation.context ?? currentContext();
  setContext(messages, context);
  if (invocation.hint) observer.onHint(invocation.hint);
  const errors = thrown.map(toError);
  const original = errors.at(-1)!;
  if (method && !method.failed) {
    runInContext(context, () => observer.onLateError(readable(original), messages[0]!));
    return ACK;
  }
  const intent = errors.find((error) => isNonRetryable(error) || requestedRetry(error));
  if (intent) throw intent;
  if (method || wasThrownByMethod(thrown.at(-1) as object)) throw readable(original);
  const reason = tryTo(() => rejectionOf(original));
  if (reason === 'refused' || original.name === 'TypeError') {
    for (const hint of guardHints(invocation.target as object)) observer.onHint(hint);
  }
  if (reason) return { kind: 'terminate', reason, error: readable(original) };
  throw readable(original);
}

/**
 * Returns the dead-letter reason if a guard or a pipe rejected the message, and `undefined` if it failed for another
 * cause.
 */
function rejectionOf(error: Error): DeadLetterReason | undefined {
  if (error instanceof RpcException && error.message === 'Forbidden resource') return 'refused';
  const cause: unknown = error instanceof RpcException ? error.getError() : error;
  if (Array.isArray(cause)) return 'invalid';
  const status = cause instanceof HttpException ? (cause.getStatus() as HttpStatus) : undefined;
  if (status === HttpStatus.UNAUTHORIZED || status === HttpStatus.FORBIDDEN) return 'refused';
  return status === HttpStatus.BAD_REQUEST || status === HttpStatus.UNPROCESSABLE_ENTITY ? 'invalid' : undefined;
}

/**
 * Copies a validation pipe's invalid fields into the error's message, because hooks do not look for them anywhere else.
 */
function readable(error: Error): Error {
  const body = bodyOf(error);
  if (validationLines(body).length === 0) return error;
  const [cause, code] = [fieldOf(error, 'cause'), fieldOf(error, 'code') ?? fieldOf(body, 'code')];
  const copy = new Error(messageOf(error), cause === undefined ? undefined : { cause });
  return Object.assign(copy, { name: error.name, stack: fieldOf(error, 'stack') }, code === undefined ? {} : { code });
}
