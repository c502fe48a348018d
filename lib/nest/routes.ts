import type { ModuleRef } from '@nestjs/core';
import { type MergedOptions, mergeOptions } from '../options/handler-options.js';
import type { ModuleSettings } from '../options/module-options.js';
import { type OrderedOptions, type Ordering, toOrdering } from '../features/ordering/options.js';
import type { Delivery } from '../core/delivery/delivery.js';
import type { Route } from '../core/runtime/route.js';
import type { Assembly } from '../create-engine.js';
import type { Batching } from '../features/batches/call.js';
import { DEFAULT_BATCHES_AT_ONCE } from '../features/batches/options.js';
import { ContractCheck } from '../features/contracts/contract-check.js';
import { cronStream } from '../features/cron/names.js';
import type { CronJob } from '../features/cron/options.js';
import { toGrouping } from '../features/groups/options.js';
import type { Idempotency } from '../features/idempotency/options.js';
import { runInCleanContext } from '../util/async-context.js';
import type { SubjectPattern } from '../util/subject.js';
import { contextOf, payloadOf } from './contract-context.js';
import { describeOptions } from './describe-options.js';
import type { Handler } from './discovery.js';
import { providerResolver } from './providers.js';

/** The options of a route, in the form in which the features read them. */
type ResolvedOptions = Omit<MergedOptions, 'batch' | 'idempotency' | 'interceptors' | 'ordered'> & {
  batch: Batching | undefined;
  contractCheck: ContractCheck | undefined;
  cron: CronJob | undefined;
  idempotency: Idempotency | undefined;
  ordered: Ordering | undefined;
};

/** The functions that call a handler's method, with one message or with a batch. */
export interface HandlerCalls {
  readonly handle: Route['handle'];
  readonly handleBatch: Batching['handle'];
}

/** Merges the handler's options with the defaults, and resolves the providers and key functions that they name. */
export function toRoute(
  handler: Handler,
  { settings, database }: Assembly,
  moduleRef: ModuleRef,
  calls: HandlerCalls,
): Route<ResolvedOptions> {
  const { label, consumer, pattern, cron } = handler;
  const merged = mergeOptions(settings.defaults, handler.declaration.options);
  const { batch, idempotency, ordered, interceptors = [], ...options } = merged;
  if (options.transactional) {
    const wanted = options.concurrency ?? (batch ? DEFAULT_BATCHES_AT_ONCE : Infinity);
    options.concurrency = Math.min(wanted, database!.maxTransactions);
  }

  const contractCheck = options.messages && new ContractCheck(options.messages);
  const { handle, handleBatch } = contractCheck ? withContracts(calls, contractCheck) : calls;
  const resolve = providerResolver(moduleRef, label);

  // An ordering key is computed when the message arrives, before the message has its own async context.
  const keyed = ordered || options.group;
  const orderingKey = keyed ? withContext(keyed.key) : undefined;
  const ordering = orderingOf({ ordered, group: options.group }, pattern);
  const key = orderingKey && ((delivery: Delivery): string => runInCleanContext(() => orderingKey(delivery)));
  const beforeKey =
    key && contractCheck && ((delivery: Delivery) => runInCleanContext(() => contractCheck.check(delivery)));
  return {
    label,
    consumer,
    pattern,
    ownStream: cron && cronStream(settings.service),
    describeOptions: (state) => describeOptions({ options: { ...merged, ...options }, ordering, cron }, state),
    handle,
    interceptors: interceptors.map((interceptor) => resolve(interceptor, 'interceptors', 'intercept')),
    options: {
      ...options,
      contractCheck,
      cron,
      batch: batch ? { ...batch, handle: handleBatch } : undefined,
      ordered: ordering && { ...ordering, key, beforeKey },
      idempotency: idempotency && {
        key: withContext(idempotency.key),
        ttl: idempotency.ttl,
        store: idempotency.store && resolve(idempotency.store, 'idempotency.store', 'claim'),
      },
    },
  };
}

/** Returns a route that says what the handler needs on the server. It resolves no provider, and cannot be called. */
export function toDescribedRoute(
  { label, consumer, pattern, declaration, cron }: Handler,
  { defaults, service }: ModuleSettings,
): Route {
  const { ordered, ...options } = mergeOptions(defaults, declaration.options);
  // A cron handler receives no messages from other services, so the AsyncAPI document has no operation for it.
  const messages = cron ? [] : options.messages;
  const route: Route<Pick<ResolvedOptions, 'cron' | 'messages'> & { ordered: Omit<Ordering, 'key'> | undefined }> = {
    label,
    consumer,
    pattern,
    ownStream: cron && cronStream(service),
    handle: () => Promise.reject(new Error(`${label} was read from its module, and not started.`)),
    interceptors: [],
    options: { ...options, cron, messages, ordered: orderingOf({ ordered, group: options.group }, pattern) },
  };
  return route;
}

/** A handler with `group` splits its messages by key as an ordered one does, so its route has `ordered` too. */
function orderingOf(
  { ordered, group }: Pick<MergedOptions, 'ordered' | 'group'>,
  pattern: SubjectPattern,
): Omit<Ordering, 'key'> | undefined {
  if (group) return toGrouping(group, pattern);
  return ordered ? toOrdering(ordered, pattern) : undefined;
}

function withContext(key: OrderedOptions['key'] | undefined): ((delivery: Delivery) => string) | undefined {
  return typeof key === 'function' ? (delivery) => key(payloadOf(delivery), contextOf(delivery)) : undefined;
}

function withContracts({ handle, handleBatch }: HandlerCalls, contracts: ContractCheck): HandlerCalls {
  return {
    handle: (held) => contracts.handle([held], () => handle(held)),
    handleBatch: (batch) => contracts.handle(batch.messages, () => handleBatch(batch)),
  };
}
