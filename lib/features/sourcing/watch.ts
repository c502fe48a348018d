import { messageOf } from '../../util/error-text.js';
import { Loop } from '../../util/loop.js';
import type { Link } from './link.js';
import { wasRecreated } from './problems.js';
import { problemsOrStall } from './stall.js';
import { LONG_WAIT, type SourceInspection, inspectSource } from './inspect.js';
import { reconcileSource } from './reconcile.js';
import type { SourcingContext } from './context.js';

/** A source that is not set up yet is checked more often, because an interest stream drops messages until then. */
const AWAITING_INTERVAL = 1000;
const INTERVAL = 5000;

/** Checks and repairs one declared source until shutdown, and reports each problem when it begins. */
class Watch {
  private reported: string[] = [];
  private isSetUp = false;
  private hasApplied = false;

  constructor(
    private readonly context: SourcingContext,
    private readonly link: Link,
  ) {}

  /** Checks the source once, and returns the milliseconds until the next check. */
  async check(): Promise<number> {
    const { context, link } = this;
    try {
      const found = await inspectSource(context, link, LONG_WAIT);
      if (context.shutdown.draining.aborted) return Infinity;
      // Nothing is repaired if the copy is gone, because a new consumer would only hold messages back.
      this.update(found.copy ? await reconcileSource(context, found, !this.hasApplied) : found);
    } catch (error) {
      // The error is caught here, because the loop would retry sooner than an origin should be asked.
      this.fail(error);
    }
    return this.interval;
  }

  get interval(): number {
    return this.isSetUp ? INTERVAL : AWAITING_INTERVAL;
  }

  /** Accepts the result of start-up. Silence is ignored, as the server has had no time yet to hear from the origin. */
  begin(found: SourceInspection): void {
    this.update(
      found.origin
        ? { ...found, state: { lag: 0, silence: wasRecreated(found) ? Infinity : 0, error: undefined } }
        : found,
      Infinity,
    );
  }

  fail(error: unknown): void {
    this.report([`Its source ${this.link.originLabel} could not be set up or checked: ${messageOf(error)}`]);
  }

  private update(found: SourceInspection, stallAfter?: number): void {
    this.isSetUp = found.record !== undefined;
    this.hasApplied ||= found.consumer !== undefined;
    this.report(problemsOrStall(found, stallAfter));
  }

  private report(problems: string[]): void {
    const { notifier, shutdown } = this.context;
    const { stream, source, originLabel } = this.link;
    if (shutdown.draining.aborted) return;
    for (const problem of problems.filter((each) => !this.reported.includes(each))) {
      const info = { source: 'sourcing', ...(source.consumer && { consumer: source.consumer.name }) } as const;
      notifier.report(new Error(`Stream ${stream}: ${problem}`), info);
    }
    if (problems.length === 0 && this.reported.length > 0) {
      notifier.log('log', `Stream ${stream} copies ${originLabel} again.`);
    }
    this.reported = problems;
  }
}

/** Reports the origins that start-up did not find, and then watches every source in the background. */
export function watchSources(context: SourcingContext, inspections: readonly SourceInspection[]): void {
  const { clock, shutdown, timings } = context;
  if (timings.pollInterval(INTERVAL) === Infinity || shutdown.draining.aborted || inspections.length === 0) return;
  const stops = inspections.map((found) => {
    const watch = new Watch(context, found.link);
    watch.begin(found);
    // Each source has its own loop, so that an origin that does not answer delays no other.
    const loop = new Loop(
      clock,
      () => watch.check(),
      (error) => watch.fail(error),
    );
    const cancel = clock.after(watch.interval, () => loop.wake());
    return (): void => {
      cancel();
      // The stop is not awaited, because a running check reports nothing more, and ends when the connection closes.
      void loop.stop();
    };
  });
  shutdown.draining.addEventListener('abort', () => stops.forEach((stop) => stop()), { once: true });
}
