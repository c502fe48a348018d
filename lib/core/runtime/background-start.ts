import { BrokerError } from '../../broker/broker.js';
import { pauseAfter, sleep } from '../../util/clock.js';
import { messageOf, toError } from '../../util/error-text.js';
import type { Context } from '../context.js';
import type { JetStreamErrorInfo } from '../logging/hooks.js';

/** The steps that publishers and other callers wait for. */
type BaseStep = 'connection' | 'streams';
type StepName = BaseStep | 'handlers' | 'requests';

interface StepKind {
  /** The step that must be done first. */
  readonly needs?: BaseStep;
  /** What the health check says until the step is done. */
  readonly pending: string;
  readonly source: JetStreamErrorInfo['source'];
}

const STEPS: Record<StepName, StepKind> = {
  connection: { pending: 'NATS is not connected yet.', source: 'connection' },
  streams: { needs: 'connection', pending: 'The declared streams are not set up yet.', source: 'connection' },
  handlers: { needs: 'streams', pending: 'Not all handlers have started yet.', source: 'consumer' },
  requests: { needs: 'connection', pending: 'Not all requests are served yet.', source: 'request' },
};

/** Stretches the usual backoff, so that tries are up to three seconds apart. One try can send many requests. */
const PAUSE_FACTOR = 3;
/** Bounds the memory of reported reasons, as a reason may contain a number that changes. */
const MAX_REMEMBERED = 100;

/**
 * @internal The start-up of `connect: 'background'`. It retries each step until it succeeds or the shutdown begins, and
 * knows why the others have not.
 */
export class BackgroundStart {
  private readonly runs = new Map<StepName, Promise<boolean>>();
  private readonly done = new Set<StepName>();
  private readonly reasons = new Map<StepName, string>();
  private readonly reported = new Set<string>();
  /** A set, and not a promise, so that a caller that gives up leaves nothing behind during a long outage. */
  private readonly waiters = new Set<() => void>();

  constructor(
    private readonly context: Context,
    private readonly work: Record<BaseStep, () => Promise<void>>,
  ) {
    context.shutdown.draining.addEventListener('abort', () => this.notifyWaiters());
  }

  /** One line for each step that is being tried, with the reason of its last failure. */
  get problems(): string[] {
    return [...new Set([...this.runs.keys()].flatMap((name) => this.problemOf(name) ?? []))];
  }

  isDone(name: StepName): boolean {
    return this.done.has(name);
  }

  /** Returns why the step is not done, or `undefined` if it is. */
  problemOf(name: StepName): string | undefined {
    if (this.isDone(name)) return undefined;
    const blocker = this.blockerOf(name);
    return `${STEPS[blocker].pending} ${this.reasons.get(blocker) ?? ''}`.trim();
  }

  /** Starts the step, once. Resolves with true when it is done, and with false if the shutdown comes first. */
  run(name: StepName, work: () => Promise<void>): Promise<boolean> {
    if (!this.runs.has(name)) this.runs.set(name, this.retry(name, work));
    return this.runs.get(name)!;
  }

  /** Like `run`, for a step whose work the constructor got. */
  reach(name: BaseStep): Promise<boolean> {
    return this.run(name, this.work[name]);
  }

  /**
   * Resolves when the step is done. During a shutdown it waits only for a try that has not failed before, so that a
   * short-lived program can still publish, and an outage does not delay the exit.
   *
   * @throws BrokerError with the reason, after the timeout or at shutdown.
   */
  waitFor(name: BaseStep, timeout: number): Promise<void> {
    const { clock, shutdown } = this.context;
    void this.reach(name);
    return new Promise((resolve, reject) => {
      const end = (): void => {
        cancel();
        this.waiters.delete(check);
        const problem = this.problemOf(name);
        if (problem) reject(new BrokerError(shutdown.draining.aborted ? 'closed' : 'unavailable', problem));
        else resolve();
      };
      const check = (): void => {
        if (this.isDone(name) || (shutdown.draining.aborted && this.reasons.has(this.blockerOf(name)))) end();
      };
      const cancel = clock.after(timeout, end);
      this.waiters.add(check);
      check();
    });
  }

  /** Takes an error of the connection. While a step is being tried, each try would cause the same error again. */
  connectionFailed(error: Error): void {
    if (!this.isDone('connection')) this.failed('connection', error);
    else if (this.problems.length > 0) this.reportOnce(error, 'connection');
    else this.context.notifier.report(error, { source: 'connection' });
  }

  private async retry(name: StepName, work: () => Promise<void>): Promise<boolean> {
    const { clock, notifier, shutdown } = this.context;
    const { needs } = STEPS[name];
    if (needs && !(await this.reach(needs))) return false;
    for (let tries = 1; ; tries++) {
      try {
        await notifier.withoutRepeatedWarnings(work);
        this.succeeded(name);
        return true;
      } catch (error) {
        this.failed(name, toError(error));
      }
      // The pause's timer is what keeps a standalone worker alive while it has no connection.
      await sleep(clock, PAUSE_FACTOR * pauseAfter(tries), shutdown.draining);
      if (shutdown.draining.aborted) return false;
    }
  }

  private succeeded(name: StepName): void {
    this.done.add(name);
    this.notifyWaiters();
    if (this.problems.length > 0 || this.reported.size === 0 || this.context.shutdown.draining.aborted) return;
    this.reported.clear();
    this.context.notifier.log('log', 'The start-up in the background has finished.');
  }

  private failed(name: StepName, cause: Error): void {
    this.reasons.set(name, messageOf(cause));
    // A shutdown closes the connection under the last try. Only a caller that still waits is told of that failure.
    if (this.context.shutdown.draining.aborted) this.notifyWaiters();
    else this.reportOnce(new Error(this.problemOf(name), { cause }), STEPS[name].source);
  }

  private reportOnce(error: Error, source: JetStreamErrorInfo['source']): void {
    if (this.reported.has(error.message)) return;
    if (this.reported.size >= MAX_REMEMBERED) this.reported.clear();
    this.reported.add(error.message);
    this.context.notifier.report(error, { source });
  }

  /** Returns the first step on the way to this one that is not done. */
  private blockerOf(name: StepName): StepName {
    const { needs } = STEPS[name];
    return needs && !this.isDone(needs) ? this.blockerOf(needs) : name;
  }

  private notifyWaiters(): void {
    for (const check of this.waiters) check();
  }
}
