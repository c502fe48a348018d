import type { Context } from '../../core/context.js';
import { HAND_BACK, type Outcome } from '../../core/delivery/delivery.js';
import type { HeldMessage } from '../../core/delivery/held-message.js';
import { MAY_START, type Step } from '../../core/delivery/pipeline.js';
import { logField } from '../../core/logging/log-entry.js';
import type { Suspension } from '../../core/progress/store.js';
import type { ProgressTracker } from '../../core/progress/tracker.js';
import { withoutAttempt } from '../../core/retries/backoff.js';
import { requestedRetry } from '../../core/retries/requested-retry.js';
import { runInCleanContext } from '../../util/async-context.js';
import { formatDuration } from '../../util/duration.js';
import { messageOf, toError } from '../../util/error-text.js';
import { Evidence, failureOf } from './evidence.js';
import { FailingGroups } from './failing-groups.js';
import { Gate, HEAD_START } from './gate.js';
import type { BreakerRoute, BreakerSettings } from './options.js';

/** How long after a retry was due the other workers still hear of the failure. It covers a call that times out. */
const NOTE_FAILURE_FOR = 60_000;

/** One handler's circuit breaker in this process. As a step, it judges each call, and spares attempts in an outage. */
export class CircuitBreaker implements Step {
  readonly gate: Gate;
  /** Set while the breaker is open. */
  outage: Suspension | undefined;
  private readonly evidence: Evidence;
  /** Set for a handler with `group`. */
  private readonly groups: FailingGroups | undefined;
  private noteUntil = 0;

  constructor(
    private readonly context: Context,
    private readonly progress: ProgressTracker,
    private readonly route: BreakerRoute,
    private readonly settings: BreakerSettings,
  ) {
    this.evidence = new Evidence(settings);
    const groups = (this.groups = route.options.group ? new FailingGroups(settings.failures) : undefined);
    this.gate = new Gate({
      clock: context.clock,
      probeAfter: settings.probeAfter,
      draining: context.shutdown.draining,
      keyOf,
      lastCallOf: (key) => this.evidence.lastCallOf(key),
      lastCallOfGroup: groups && ((held) => groups.lastCallOf(held.ordering!.key)),
    });
  }

  async intercept(held: HeldMessage, next: () => Promise<Outcome>): Promise<Outcome> {
    const { evidence, gate } = this;
    // The breaker can open while a message waits for the rate limit, for a transaction or in a batch.
    if (!gate.mayStart(held)) return HAND_BACK;
    MAY_START.set(held, () => gate.mayStart(held));
    const call = evidence.begin();
    const outcome = await next();
    const error = failureOf(outcome);
    if (error) return this.failed(held, call, outcome, error);
    if (outcome.kind === 'retry') evidence.tried(keyOf(held), call);
    else if (evidence.remembersAny) evidence.forget(keyOf(held));
    if (outcome.kind === 'ack' && !outcome.duplicate) {
      this.groups?.succeeded(held.ordering!.key);
      if (evidence.succeeded(call)) this.noteFailing();
      if (this.outage && !evidence.isOutage) this.close(this.outage);
    }
    return outcome;
  }

  private async failed(held: HeldMessage, call: number, outcome: Outcome, error: Error): Promise<Outcome> {
    const { evidence } = this;
    const key = keyOf(held);
    const counts = this.groups?.failed(held.ordering!.key, call) ?? true;
    evidence.fail(
      key,
      { call, sequence: held.sequence, isRedelivery: held.deliveryCount > 1 && !held.inPlace },
      counts,
    );
    const nextCallIn = Math.max(outcome.kind === 'retry' ? outcome.delay : 0, this.settings.probeAfter);
    this.noteUntil = Math.max(this.noteUntil, this.context.clock.now() + nextCallIn + NOTE_FAILURE_FOR);
    this.noteFailing();
    if (evidence.isOutage) this.open(error);
    else if (outcome.kind === 'retry') return outcome;
    else if (await this.isToBlame(key)) {
      evidence.forget(key);
      return outcome;
    }
    // A failed probe comes back just after the next one is due, so that another message gets that turn.
    const delay = this.settings.probeAfter + (this.outage && held.inPlace ? HEAD_START : 0);
    return withoutAttempt(error, requestedRetry(error)?.delay ?? delay);
  }

  private noteFailing(): void {
    this.progress.noteFailing(this.route.consumer, this.evidence.newlyFailing, this.noteUntil);
  }

  /** With little traffic, each worker may get only one message during an outage. So it asks what the others see. */
  private async isToBlame(key: string): Promise<boolean> {
    const { clock, notifier } = this.context;
    const { consumer } = this.route;
    const blame = this.evidence.blame(key, clock.now());
    if (blame !== 'unlessOthersFail') return blame === 'yes';
    try {
      const notes = await this.progress.notesOfOthers(consumer);
      return this.evidence.isAtMostOneFailing(notes.flatMap(({ failing = [] }) => failing));
    } catch (error) {
      notifier.report(toError(error), { source: 'consumer', consumer });
      return false;
    }
  }

  /** If the breaker is open already, only its last error changes. */
  private open(error: Error): void {
    const { clock, notifier } = this.context;
    const { consumer, label } = this.route;
    const { failures, probeAfter } = this.settings;
    const before = this.outage;
    const text = logField(messageOf(error));
    this.outage = { since: before?.since ?? clock.now(), error: text };
    this.progress.suspend(consumer, this.outage);
    if (before) return;
    // The change concerns all messages, so it must not carry the async context of one of them.
    runInCleanContext(() => {
      this.gate.restrict();
      notifier.log(
        'warn',
        `${label}: its circuit breaker opened, because ${failures} message(s) failed in a row. ` +
          `It tries one message every ${formatDuration(probeAfter)}. The last error: ${text}`,
        { fields: { handler: label, consumer } },
      );
      notifier.emit('circuitOpened', { consumer, error });
    });
  }

  private close({ since }: Suspension): void {
    const { clock, notifier } = this.context;
    const { consumer, label } = this.route;
    this.outage = undefined;
    this.groups?.blameRemaining();
    this.progress.suspend(consumer, undefined);
    runInCleanContext(() => {
      this.gate.lift();
      const duration = durationSince(since, clock.now());
      notifier.log('log', `${label}: its circuit breaker closed after ${duration}.`, {
        fields: { handler: label, consumer },
      });
      notifier.emit('circuitClosed', { consumer });
    });
  }
}

/** Returns the time in whole seconds, as text. */
export function durationSince(since: number, now: number): string {
  return formatDuration(Math.max(1, Math.round((now - since) / 1000)) * 1000);
}

function keyOf({ sequence, storedAt, generation }: HeldMessage): string {
  return `${sequence}.${storedAt}.${generation}`;
}
