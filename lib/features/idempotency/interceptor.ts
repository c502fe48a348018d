import { CorruptRecord } from '../../broker/corrupt-record.js';
import {
  type Delivery,
  type DeliveryInterceptor,
  DUPLICATE,
  later,
  type Outcome,
} from '../../core/delivery/delivery.js';
import { NonRetryableError } from '../../core/errors.js';
import type { IdempotencyClaim, IdempotencyStore } from './store.js';
import { Bag } from '../../util/bag.js';
import { type Clock, systemClock, Ticker } from '../../util/clock.js';
import { DAY, type Duration, toMillis } from '../../util/duration.js';
import { toError } from '../../util/error-text.js';
import { retryPaced, TRY_AGAIN } from '../../util/retry.js';
import { digest, show } from '../../util/text.js';

/** Options of {@link IdempotencyInterceptor}. */
export interface IdempotencyInterceptorOptions {
  /** The store that keeps the keys. */
  store: IdempotencyStore;
  /** How long a dead worker's claim blocks the key. A running worker renews its claim. */
  lease: Duration;
  /** Returns the idempotency key. Messages with the same key are duplicates. Default: the message id. */
  key?: ((delivery: Delivery) => string) | undefined;
  /** How long finished work is remembered. Default `'1d'`. */
  ttl?: Duration | undefined;
  /** Is called when the store fails. It must not throw. */
  onError: (error: Error, delivery: Delivery) => void;
  /** @internal Returns true if a message must wait in the worker, as hand-backs would use up `max_deliver`. */
  waitsInPlace?: () => boolean;
  /** @internal Takes over the wait for the completion record, which must end before the message is acked. */
  awaitsCompletion?: ((delivery: Delivery, recorded: Promise<void>) => void) | undefined;
  /** @internal Ends a wait in the worker when it aborts. */
  draining?: AbortSignal;
  /** @internal */
  clock?: Clock;
}

/** @internal */
export const DEFAULT_IDEMPOTENCY_TTL = DAY;
const COMPLETE_TRIES = 10;

/** `undefined` means that the key cannot be claimed now. */
type ClaimResult = IdempotencyClaim | 'completed' | CorruptRecord | undefined;

interface Running {
  readonly delivery: Delivery;
  readonly claim: IdempotencyClaim;
  renewal: Promise<void> | undefined;
  isLost: boolean;
}

/** Runs the handler once for each key. A duplicate of finished work is acked, and a duplicate of running work waits. */
export class IdempotencyInterceptor implements DeliveryInterceptor {
  private readonly running = new Bag<Running>();
  private readonly clock: Clock;
  private readonly lease: number;
  private readonly ttl: number;
  private readonly renewals: Ticker;
  private scope: { stream: string; consumer: string; digest: string } | undefined;

  constructor(private readonly options: IdempotencyInterceptorOptions) {
    this.clock = options.clock ?? systemClock;
    this.lease = toMillis(options.lease);
    this.ttl = toMillis(options.ttl ?? DEFAULT_IDEMPOTENCY_TTL);
    this.renewals = new Ticker(
      this.clock,
      () => this.lease / 3,
      () => this.renewAll(),
    );
  }

  /** If the key cannot be claimed, `next` is not called and no attempt is used. */
  async intercept(delivery: Delivery, next: () => Promise<Outcome>): Promise<Outcome> {
    const claim = await this.claim(this.keyOf(delivery), delivery);
    if (claim === 'completed') return DUPLICATE;
    if (claim instanceof CorruptRecord) return { kind: 'terminate', reason: 'non-retryable', error: claim };
    if (!claim) return later(delivery);
    const running: Running = { delivery, claim, renewal: undefined, isLost: false };
    const ticket = this.running.add(running);
    this.renewals.start();
    let succeeded = false;
    try {
      const outcome = await next();
      succeeded = outcome.kind === 'ack';
      return outcome;
    } finally {
      this.running.remove(ticket);
      if (running.renewal) await running.renewal;
      const { awaitsCompletion } = this.options;
      if (!succeeded) await this.tryTo(delivery, () => claim.release());
      else if (awaitsCompletion) awaitsCompletion(delivery, this.complete(running));
      else await this.complete(running);
    }
  }

  /** Stops the timer that renews leases. */
  close(): void {
    this.renewals.stop();
  }

  private keyOf(delivery: Delivery): string {
    const key = this.options.key ? checkedKey(this.options.key(delivery)) : delivery.id;
    return `${this.scopeOf(delivery)}.${delivery.epoch ?? 0}.${digest(32, key)}`;
  }

  private scopeOf({ stream, consumer }: Delivery): string {
    if (this.scope?.stream !== stream || this.scope.consumer !== consumer) {
      this.scope = { stream, consumer, digest: digest(16, stream, consumer) };
    }
    return this.scope.digest;
  }

  private claim(key: string, delivery: Delivery): Promise<ClaimResult> {
    const { store, waitsInPlace, draining } = this.options;
    const tryToClaim = async (): Promise<ClaimResult | typeof TRY_AGAIN> => {
      try {
        const claim = await store.claim(key, this.lease);
        if (claim !== 'running') return claim;
      } catch (error) {
        if (error instanceof CorruptRecord) return error;
        this.options.onError(toError(error), delivery);
      }
      return waitsInPlace?.() ? TRY_AGAIN : undefined;
    };
    return retryPaced(this.clock, tryToClaim, draining);
  }

  /** Records the work as completed. The message is acked even if that fails, because the work is done. */
  private complete({ delivery, claim }: Running): Promise<void> {
    return retryPaced(this.clock, async (tries) => {
      const isRecorded = await this.tryTo(delivery, () => claim.complete(this.ttl));
      return isRecorded || tries === COMPLETE_TRIES ? undefined : TRY_AGAIN;
    });
  }

  private renewAll(): boolean {
    for (const running of this.running.toArray()) {
      if (!running.isLost) running.renewal ??= this.renew(running).then(() => (running.renewal = undefined));
    }
    return this.running.size > 0;
  }

  private async renew(running: Running): Promise<void> {
    const renewed = await this.tryTo(running.delivery, () => running.claim.renew());
    if (renewed?.value !== false) return;
    running.isLost = true;
    const error = new Error('The idempotency lease ran out, and another worker may be doing the same work');
    this.options.onError(error, running.delivery);
    running.delivery.abort(error);
  }

  private async tryTo<T>(delivery: Delivery, call: () => Promise<T>): Promise<{ value: T } | undefined> {
    try {
      return { value: await call() };
    } catch (error) {
      this.options.onError(toError(error), delivery);
      return undefined;
    }
  }
}

/**
 * @internal Rejects an invalid key. If a missing key became text, all messages without one would be duplicates of the
 * first.
 */
export function checkedKey(key: unknown): string {
  if ((typeof key === 'string' && key !== '') || Number.isSafeInteger(key)) return String(key);
  throw new NonRetryableError(
    `The idempotency key must be a non-empty string or a whole number, but it is ${show(key)}`,
  );
}
