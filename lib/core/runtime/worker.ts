import type { ByteBudget } from '../budget/byte-budget.js';
import type { Context } from '../context.js';
import { Consumer, type Intake } from '../delivery/consumer.js';
import { dispatchThrough } from '../delivery/dispatch.js';
import type { HeldMessage } from '../delivery/held-message.js';
import { compose } from '../delivery/pipeline.js';
import { Prefetcher } from '../delivery/prefetcher.js';
import { RecentlyFinished } from '../delivery/recently-finished.js';
import { Scheduler } from '../delivery/scheduler.js';
import { Window } from '../delivery/window.js';
import { AckExtensionInterceptor } from '../delivery/ack-extension.js';
import { inOrder } from '../delivery/stages.js';
import type { Holdings } from '../progress/effort.js';
import type { ProgressTracker } from '../progress/tracker.js';
import type { Runner } from './runner.js';
import { isBookkeeping } from '../delivery/server-messages.js';
import { countsDeliveries, type Source, type Work } from './work.js';

/** With faster jobs, the byte budget is rarely what limits a handler's rate. */
const SLOW_RUN = 1000;

/** This process's share of one consumer, from its first pull to its shutdown. */
export class Worker implements Runner {
  readonly consumerName: string;
  readonly scheduler: Scheduler;
  private readonly prefetcher: Prefetcher;
  private readonly consumer: Consumer;
  private readonly extension: AckExtensionInterceptor;
  private readonly finished = new RecentlyFinished();
  private hasWarnedOfBudget = false;

  constructor(
    private readonly context: Context,
    progress: ProgressTracker,
    budget: ByteBudget,
    private readonly source: Source,
    private readonly work: Work,
  ) {
    const { clock, shutdown } = context;
    this.consumerName = source.name;
    const { pattern, codec, concurrency, prefetch, steps, handle, room, settled } = work;
    const outside = inOrder(steps, undefined, 'concurrency');
    const inside = inOrder(steps, 'concurrency');
    // Nothing is prefetched with `max_deliver`, because a prefetched message may be handed back, and that would count.
    const window = new Window(concurrency, countsDeliveries(source) ? 0 : prefetch);
    const isLastChance = (held: HeldMessage): boolean =>
      held.deliveryCount >= source.maxDeliver && !shutdown.expired.aborted;
    this.scheduler = work.scheduler ?? new Scheduler(concurrency, window, clock, isLastChance);
    this.prefetcher = new Prefetcher(concurrency, window, this.scheduler, () => this.consumer, clock);
    this.extension = new AckExtensionInterceptor({ ackWait: () => source.ackWait, clock });
    const limited: Intake | undefined = room && {
      demand: (...state) => Math.min(this.prefetcher.demand(...state), room.demand(...state)),
      arrived: (message, held) => this.prefetcher.arrived(message, held),
    };
    const effort = progress.effortOf(source.name, source.state);
    effort.holdings = (): Holdings => ({
      messages: this.unsettled,
      hasWork: this.consumer.heldCount + this.unconfirmed > 0,
      isResting: room && room.demand(0, 0) <= 0,
    });
    this.consumer = new Consumer({
      effort,
      name: source.name,
      skips: isBookkeeping,
      extension: this.extension,
      dispatch: dispatchThrough(outside, this.scheduler, compose(inside, handle)),
      openFeed: (listener) => source.open(listener, () => this.consumer.heldCount > 0),
      intake: limited ?? this.prefetcher,
      bytes: budget.group(source.name).open({ refused: () => this.outOfBytes() }),
      finished: this.finished,
      supervisor: source,
      pattern,
      codec,
      settled,
    });
    room?.onGrowth(() => this.consumer.feed.wake());
    room?.onClosed?.(() => this.consumer.feed.cancelPulls());
  }

  get unsettled(): readonly HeldMessage[] {
    return this.consumer.unsettled;
  }

  get unconfirmed(): number {
    return this.consumer.feed.unconfirmed;
  }

  reconnected(): void {
    this.extension.extendAll();
  }

  forgetFinished(): void {
    this.finished.clear();
  }

  drain(): Promise<void> {
    const drained = this.consumer.drain();
    this.scheduler.close();
    return drained.then(this.work.drained);
  }

  close(): void {
    this.consumer.close();
    this.prefetcher.close();
    this.source.close();
    this.extension.close();
    this.work.close?.();
  }

  private outOfBytes(): void {
    const { outOfBytes, concurrency } = this.work;
    if (outOfBytes) return outOfBytes(this.unsettled);
    const { heldCount } = this.consumer;
    if (this.hasWarnedOfBudget || heldCount >= concurrency) return;
    const now = this.context.clock.now();
    this.hasWarnedOfBudget = this.unsettled.some(({ startedAt = now }) => now - startedAt >= SLOW_RUN);
    if (!this.hasWarnedOfBudget) return;
    this.context.notifier.log(
      'warn',
      `Consumer ${this.consumerName} holds only ${heldCount} of the ${concurrency} messages that its \`concurrency\` ` +
        'allows, because `maxBufferedBytes` has no room for more. Raise that option to run more at once.',
    );
  }
}
