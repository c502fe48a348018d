import { BrokerError, isStorageFull, type StreamState } from '../../broker/broker.js';
import type { Context } from '../../core/context.js';
import type { BackgroundService, Feature, HealthCheck } from '../../core/runtime/feature.js';
import type { Route } from '../../core/runtime/route.js';
import { outOfStorage, type StoragePressure } from '../../core/storage/pressure.js';
import { isCarrier, isOwnSubject } from '../../core/topology/names.js';
import { Ticker } from '../../util/clock.js';
import { Reserve } from './reserve.js';
import { ReserveStore } from './store.js';

const RESTORE_INTERVAL = 1000;
/** The time for an ack to free its message's room. */
const ACK_TIME = 2;
const REDRIVE = /^_NJS1\.redrive\./;

/** The work that waits for a refused write, by the write's subject. */
const WAITING_WORK: readonly (readonly [RegExp, string])[] = [
  [/^\$KV\.njs1-attempts-/, 'retries'],
  [/^\$KV\.njs1-idempotency-/, 'handlers with `idempotency`'],
  [/^\$KV\.njs1-order-|^_NJS1\.backlog\./, 'ordered handlers'],
  [/^\$KV\.njs1-control-[^.]+\.rate\./, 'handlers with `rateLimit`'],
  [/^\$KV\.njs1-control-/, 'the records that `status` reads'],
  [/^_NJS1\.dead\./, 'dead letters'],
  [/^_NJS1\.cron\./, 'cron ticks'],
  [REDRIVE, 'redrives'],
];

/**
 * Lets workers continue when the server or the account is full. If one of the library's own writes is refused, it
 * deletes a piece of the storage reserve, and sends the write again.
 */
export class ReserveFeature implements Feature {
  readonly healthCheck: HealthCheck = {
    what: 'The storage reserve',
    run: ({ warnings }) => {
      warnings.push(...this.warnings());
      return Promise.resolve();
    },
  };
  readonly reserve: Reserve;
  private readonly store: ReserveStore;
  /** For each kind of work, when one of its writes last failed for lack of storage. */
  private readonly waiting = new Map<string, number>();
  private readonly afterAck: Ticker;
  private isWanted = false;

  constructor(
    private readonly context: Context,
    private readonly pressure: StoragePressure,
  ) {
    this.store = new ReserveStore(context.broker, context.settings.service);
    this.reserve = new Reserve(context, this.store, pressure);
    const giveBack = (): boolean => {
      void this.reserve.giveBack();
      return false;
    };
    this.afterAck = new Ticker(context.clock, () => ACK_TIME, giveBack);
    context.broker.onStorageFull?.((subject, refusal, resend) => this.recover(subject, refusal, resend));
  }

  /** The reserve is written before any partition stream exists, because a copy can fill the server at once. */
  async resourcesReady(handlers: readonly { route: Route; stream: StreamState }[]): Promise<void> {
    this.isWanted =
      this.context.broker.onStorageFull !== undefined &&
      handlers.some(needsReserve) &&
      (await this.store.fitsInBucket());
    if (this.isWanted) await this.reserve.fillIfDue();
  }

  start(): BackgroundService[] {
    if (!this.isWanted) return [];
    const { clock, timings } = this.context;
    const restore = (): boolean => {
      void this.reserve.giveBack().then(() => this.reserve.fillIfDue());
      return true;
    };
    const ticker = new Ticker(clock, () => timings.pollInterval(RESTORE_INTERVAL), restore);
    ticker.start();
    return [{ drain: () => ticker.stop(), stop: () => ticker.stop() }];
  }

  /** The room that an ack frees goes to the reserve first. A periodic try would nearly always lose it to publishers. */
  settled(): void {
    if (this.store.hasBorrowed) this.afterAck.start();
  }

  private async recover<T>(subject: string, refusal: BrokerError, resend: () => Promise<T>): Promise<T> {
    if (this.store.isPiece(subject)) throw refusal;
    const { clock, notifier } = this.context;
    if (!this.pressure.refusal) notifier.log('warn', `${outOfStorage(refusal)}.`);
    this.pressure.refused(refusal);
    // The application's messages never get the reserve, as they would only use it up.
    if (!isOwnSubject(subject) || isCarrier(subject)) {
      this.waiting.set('publishers', clock.now());
      throw refusal;
    }
    try {
      // One redrive can want more than the whole reserve, and its process may end before it has given any back.
      return await this.reserve.lend(refusal, resend, REDRIVE.test(subject) ? 'spare' : 'all');
    } catch (error) {
      if (!isStorageFull(error)) throw error;
      const work = WAITING_WORK.find(([pattern]) => pattern.test(subject));
      if (work) this.waiting.set(work[1], clock.now());
      throw new BrokerError(error.failure, outOfStorage(error), error.code);
    }
  }

  private warnings(): string[] {
    const { refusal } = this.pressure;
    if (!refusal) return [];
    const waiting = [...this.waiting].filter(([, at]) => this.pressure.isRecent(at)).map(([work]) => work);
    return [`${outOfStorage(refusal)}.${waiting.length > 0 ? ` Waiting for room: ${waiting.join(', ')}.` : ''}`];
  }
}

/**
 * Returns true if the handler's acks free storage, or if it must write a record before any message can run. Any other
 * handler writes only after a failure, and would use up a reserve without making room.
 */
function needsReserve({ route, stream }: { route: Route; stream: StreamState }): boolean {
  const { options }: Route<{ idempotency?: unknown; rateLimit?: unknown; ordered?: unknown; cron?: unknown }> = route;
  return (
    stream.config.retention !== 'limits' ||
    [options.idempotency, options.rateLimit, options.ordered, options.cron].some(Boolean)
  );
}
