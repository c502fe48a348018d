import { HAND_BACK, type Outcome } from '../../core/delivery/delivery.js';
import type { HeldMessage } from '../../core/delivery/held-message.js';
import type { Step } from '../../core/delivery/pipeline.js';
import type { Room } from '../../core/runtime/work.js';
import type { Clock } from '../../util/clock.js';
import { failureOf } from './evidence.js';

/** How long the server gets to deliver a new message, before one that has already failed becomes the probe. */
export const HEAD_START = 50;
/** Messages that were passed over stay away at least this long, so that the chosen one can come twice in a row. */
const MIN_ABSENCE = 5 * HEAD_START;
/** How long partitions pull after a probe is due, to find a key that has not failed. */
const KEY_SEARCH = 1000;
/** Each time this many messages were passed over for one probe, the next ones stay away for one more period. */
const SKIPS_PER_PERIOD = 50;

export interface GateParts {
  readonly clock: Clock;
  readonly probeAfter: number;
  readonly draining: AbortSignal;
  keyOf(held: HeldMessage): string;
  /** Returns `undefined` if the message has not failed in this worker. */
  lastCallOf(key: string): number | undefined;
  /** Set for a handler with `group`. Returns 0 if the message's group is not failing. */
  readonly lastCallOfGroup: ((held: HeldMessage) => number) | undefined;
}

/** The search for one probe. */
interface Turn {
  readonly dueAt: number;
  isDue: boolean;
  skips: number;
  lastSkipped?: string;
  /** The earliest latest call among the messages that were passed over. */
  oldestCall: number;
}

/**
 * Stops the pulls of an open breaker, and lets one probe through at a time. It prefers a message that has not failed, so
 * that poison messages cannot keep the breaker open. Other messages are handed back, so that they hold neither slots nor
 * bytes, and a worker that is well can take them. Only a partition's messages wait here, as no other worker can run them.
 */
export class Gate implements Step, Room {
  /** Set while the breaker is open. */
  private turn: Turn | undefined;
  private probe: HeldMessage | undefined;
  /** How many messages are past the gate. */
  private passed = 0;
  private hasKeys = false;
  /** At most one for each concurrency slot. */
  private readonly waiting = new Map<HeldMessage, (mayRun: boolean) => void>();
  private readonly wakers: (() => void)[] = [];
  private readonly cancellers: (() => void)[] = [];
  private searchUntil = -Infinity;
  private cancelTimer = (): void => {};

  constructor(private readonly parts: GateParts) {
    parts.draining.addEventListener('abort', () => {
      this.cancelTimer();
      this.handBackWaiting(() => true);
    });
  }

  /** Lets only probes through, the first after `probeAfter`. */
  restrict(): void {
    const { clock, draining, probeAfter } = this.parts;
    const turn: Turn = { dueAt: clock.now() + probeAfter, isDue: false, skips: 0, oldestCall: Infinity };
    this.turn = turn;
    this.cancelTimer();
    for (const cancel of this.cancellers) cancel();
    if (draining.aborted) return;
    this.cancelTimer = clock.after(probeAfter, () => {
      turn.isDue = true;
      if (this.hasKeys) this.searchUntil = clock.now() + Math.min(KEY_SEARCH, probeAfter / 2);
      this.proceed();
    });
  }

  /** Lets all messages through. */
  lift(): void {
    this.turn = undefined;
    this.probe = undefined;
    this.cancelTimer();
    for (const held of this.waiting.keys()) this.release(held, true);
    this.proceed();
  }

  mayStart(held: HeldMessage): boolean {
    return !this.turn || this.probe === held;
  }

  demand(held: number, requested: number): number {
    if (!this.turn) return Infinity;
    const isSearching = this.parts.clock.now() < this.searchUntil;
    // The messages of failing groups move to their backlogs, so reading on finds a group that has not failed.
    const { lastCallOfGroup } = this.parts;
    if (isSearching && lastCallOfGroup && [...this.waiting.keys()].every(lastCallOfGroup)) return Infinity;
    const wantsOne = this.waiting.size === 0 && (this.wantsProbe || isSearching);
    // A call that still hangs from before the opening must not keep a probe from being pulled.
    return wantsOne ? 1 - requested - Math.max(0, held - this.passed) : 0;
  }

  onGrowth(wake: () => void): void {
    this.wakers.push(wake);
  }

  onClosed(cancel: () => void): void {
    this.cancellers.push(cancel);
  }

  handBackWaiting(chosen: (held: HeldMessage) => boolean): void {
    for (const held of this.waiting.keys()) if (chosen(held)) this.release(held, false);
    this.proceed();
  }

  async intercept(held: HeldMessage, next: () => Promise<Outcome>): Promise<Outcome> {
    const refusal = this.turn && (await this.admit(held, this.turn));
    if (refusal) return refusal;
    let outcome: Outcome | undefined;
    this.passed++;
    try {
      return (outcome = await next());
    } finally {
      this.passed--;
      if (this.probe === held) this.probeEnded(outcome);
    }
  }

  private get wantsProbe(): boolean {
    return this.turn?.isDue === true && !this.probe;
  }

  /** Returns the hand-back of a message that may not run. */
  private async admit(held: HeldMessage, turn: Turn): Promise<Outcome | undefined> {
    if (this.parts.draining.aborted) return HAND_BACK;
    this.hasKeys ||= held.inPlace !== undefined;
    const key = this.parts.keyOf(held);
    const lastCall = this.parts.lastCallOf(key);
    // The server sends due retries before new messages. So if a message comes twice in a row, it has nothing else.
    if (this.wantsProbe && (lastCall === undefined || held.inPlace || key === turn.lastSkipped)) {
      this.probe = held;
      return undefined;
    }
    if (lastCall !== undefined) return { kind: 'retry', delay: this.skip(key, lastCall, turn) };
    if (!held.inPlace) return HAND_BACK;
    // The suspects of all other handlers would wait for a suspect of crashes, and a key for its redriven dead letter.
    return held.runsAlone || held.original ? { kind: 'retry', delay: this.skip(key, 0, turn) } : this.wait(held);
  }

  /** Returns the delay of a message that is passed over. The one that was tried longest ago comes back first. */
  private skip(key: string, lastCall: number, turn: Turn): number {
    const { clock, probeAfter } = this.parts;
    // The delay grows, or the first of many messages could be due again before the server gets to a new one.
    const absence = Math.max(probeAfter + HEAD_START, MIN_ABSENCE);
    const extra = absence * Math.floor(turn.skips++ / SKIPS_PER_PERIOD);
    if (!turn.isDue) return Math.max(1, Math.ceil(turn.dueAt - clock.now())) + extra;
    turn.lastSkipped = key;
    if (this.probe || lastCall > turn.oldestCall) return absence + extra;
    turn.oldestCall = lastCall;
    return HEAD_START;
  }

  private async wait(held: HeldMessage): Promise<Outcome | undefined> {
    held.beginWait();
    const mayRun = await new Promise<boolean>((resolve) => this.waiting.set(held, resolve));
    return mayRun ? undefined : HAND_BACK;
  }

  private release(held: HeldMessage, mayRun: boolean): void {
    held.endWait(this.parts.clock.now());
    this.waiting.get(held)!(mayRun);
    this.waiting.delete(held);
  }

  /** After a probe that proved nothing, such as a duplicate or an invalid message, the next one starts at once. */
  private probeEnded(outcome: Outcome | undefined): void {
    this.probe = undefined;
    if (!outcome || failureOf(outcome)) return this.restrict();
    this.turn = { ...this.turn!, oldestCall: Infinity };
    this.proceed();
  }

  private proceed(): void {
    const { lastCallOfGroup = (): number => 0 } = this.parts;
    const [first] = this.wantsProbe
      ? [...this.waiting.keys()].sort((a, b) => lastCallOfGroup(a) - lastCallOfGroup(b))
      : [];
    if (first) {
      this.probe = first;
      this.release(first, true);
    }
    for (const wake of this.wakers) wake();
  }
}
