import type { Context } from '../../core/context.js';
import { ACK, type Outcome } from '../../core/delivery/delivery.js';
import type { HeldMessage } from '../../core/delivery/held-message.js';
import { logTimeout } from '../../core/logging/failures.js';
import { requestedRetry } from '../../core/retries/requested-retry.js';
import type { Route } from '../../core/runtime/route.js';
import { toMillis } from '../../util/duration.js';
import { timeoutError, toError } from '../../util/error-text.js';
import type { BatchOptions } from './options.js';

/** What a batch handler is called with. */
export interface Batch {
  readonly messages: readonly HeldMessage[];
  readonly signal: AbortSignal;
  /** The results that the handler has set for single messages, by their index. */
  readonly verdicts: Map<number, 'ack' | { error: unknown }>;
}

/** The option on a route, with the function that calls the handler for a whole batch. */
export interface Batching extends BatchOptions {
  /** Rejects when the handler fails. */
  readonly handle: (batch: Batch) => Promise<Outcome>;
}

export type BatchRoute = Route<{ batch: Batching }>;

export type Result = { readonly outcome: Outcome } | { readonly error: unknown };
export type Results = Map<HeldMessage, Result>;

/** A call of a batch handler that has ended. */
export interface Call {
  /** How the call as a whole ended. */
  readonly ending: Result;
  /** What the handler had passed to `ack` and `fail` by then. */
  readonly verdicts: Results;
  readonly wasAborted: boolean;
}

export function isBatched<Given extends Route>(route: Given): route is Given & BatchRoute {
  return Boolean((route.options as Partial<BatchRoute['options']>).batch);
}

/** Calls the handler once, and never rejects. Its `timeout` covers this call, and none of the waits before it. */
export async function callBatch(
  context: Context,
  { label, options }: BatchRoute,
  messages: readonly HeldMessage[],
): Promise<Call> {
  const controller = new AbortController();
  const timeout = options.timeout === undefined ? undefined : toMillis(options.timeout);
  const expire = (): void => {
    logTimeout(context, label, messages, timeout!);
    controller.abort(timeoutError(timeout!));
  };
  const cancel = timeout === undefined ? undefined : context.clock.after(timeout, expire);
  for (const held of messages) {
    // A message can be aborted while its batch waits for a transaction.
    if (held.isAborted) controller.abort(held.signal.reason);
    held.shareSignal(controller);
  }
  const batch: Batch = { messages, signal: controller.signal, verdicts: new Map() };
  let ending: Result;
  try {
    ending = { outcome: await options.batch.handle(batch) };
  } catch (error) {
    ending = { error: toError(error) };
  }
  cancel?.();
  // A message may join another call, which must not see this call's abort or its changes to the payload.
  for (const held of messages) {
    held.shareSignal(undefined);
    held.forgetPayload();
  }
  const verdicts: Results = new Map();
  for (const [index, verdict] of batch.verdicts) {
    verdicts.set(messages[index]!, verdict === 'ack' ? { outcome: ACK } : verdict);
  }
  return { ending, verdicts, wasAborted: controller.signal.aborted };
}

/**
 * Returns the results that a call decides. A failure of several messages decides none of them, because any one may be
 * its cause.
 */
export function resultsOf(messages: readonly HeldMessage[], ending: Result, verdicts?: Results): Results {
  const appliesToAll =
    'outcome' in ending ? ending.outcome.kind !== 'terminate' : requestedRetry(ending.error) !== undefined;
  const results: Results = new Map(verdicts);
  if (appliesToAll || messages.length === 1) {
    for (const held of messages) if (!results.has(held)) results.set(held, ending);
  }
  return results;
}
