import { runInCleanContext } from '../../util/async-context.js';
import type { Clock } from '../../util/clock.js';
import { toError } from '../../util/error-text.js';
import { Queue } from '../../util/queue.js';
import { HAND_BACK, type Outcome } from './delivery.js';
import type { HeldMessage } from './held-message.js';
import { type Ending, type Pipeline, type Step, whenEnded } from './pipeline.js';
import type { Window } from './window.js';

interface Waiting {
  readonly held: HeldMessage;
  readonly run: Pipeline;
  readonly ended: (ending: Ending) => void;
}

/** Starts messages in order of arrival, at most `concurrency` at a time. */
export class Scheduler implements Step {
  private readonly queue = new Queue<Waiting>();
  private runningCount = 0;
  private aloneIsRunning = false;
  private closed = false;

  constructor(
    private readonly concurrency: number,
    private readonly window: Pick<Window, 'handlerFinished'> | undefined,
    private readonly clock: Pick<Clock, 'now'>,
    /** Returns true if a message that arrives after `close` should still run, because it would never be redelivered. */
    private readonly isLastChance: (held: HeldMessage) => boolean = () => false,
  ) {}

  /** The messages that have not started, oldest first. */
  get waiting(): HeldMessage[] {
    return this.queue.toArray().map(({ held }) => held);
  }

  intercept(held: HeldMessage, run: () => Promise<Outcome>): Promise<Outcome> {
    return new Promise((resolve, reject) =>
      this.schedule(held, run, (ending) => (ending.kind === 'fault' ? reject(toError(ending.error)) : resolve(ending))),
    );
  }

  schedule(held: HeldMessage, run: Pipeline, ended: Waiting['ended']): void {
    if (this.closed && !(this.isLastChance(held) && this.hasRoomFor(held))) return ended(HAND_BACK);
    this.queue.push({ held, run, ended });
    this.startNext();
  }

  /** Hands back the messages that have not started, so that other workers can take them. */
  handBackWaiting(chosen: (held: HeldMessage) => boolean = () => true): void {
    for (const waiting of this.queue.takeAll()) {
      if (chosen(waiting.held)) waiting.ended(HAND_BACK);
      else this.queue.push(waiting);
    }
    this.startNext();
  }

  /** Hands back the messages that have not started, and those that arrive later. */
  close(): void {
    this.closed = true;
    this.handBackWaiting();
  }

  private hasRoomFor(held: HeldMessage): boolean {
    return !this.aloneIsRunning && this.runningCount < (held.runsAlone ? 1 : this.concurrency);
  }

  private startNext(): void {
    while (this.queue.size > 0 && this.hasRoomFor(this.queue.peek()!.held)) this.start(this.queue.shift()!);
  }

  private start({ held, run, ended }: Waiting): void {
    const startedAt = this.clock.now();
    this.runningCount++;
    this.aloneIsRunning = held.runsAlone;
    held.startedAt = startedAt;
    // The context is cleaned because the caller's async context belongs to whichever message arrived or ended last.
    const outcome = runInCleanContext(() => run(held));
    whenEnded(outcome, (ending) => {
      held.startedAt = undefined;
      this.aloneIsRunning = false;
      this.runningCount--;
      this.window?.handlerFinished(this.clock.now() - startedAt);
      this.startNext();
      if (held.lastWrite) void held.lastWrite.then(() => ended(ending));
      else ended(ending);
    });
  }
}
