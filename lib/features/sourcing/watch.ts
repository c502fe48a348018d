import { messageOf } from '../../util/error-text.js';
import { Loop } from '../../util/loop.js';
import type { Link } from './link.js';
import { wasMadeAgain } from './problems.js';
import { problemsOrStall } from './stall.js';
import { LONG_WAIT, type SourceInspection, inspectSource } from './inspect.js';
import { reconcileSource } from './reconcile.js';
import type { SourcingContext } from './context.js';

/** An interest stream drops messages until its consumer is made, so one that is awaited is looked for more often. */
const AWAITING_INTERVAL = 1000;
const INTERVAL = 5000;

/** Looks after one declared source until shutdown, and reports each problem when it begins. */
class Watch {
  private reported: string[] = [];
  private isSetUp = false;
  private hasApplied = false;

  constructor(
    private readonly context: SourcingContext,
    private readonly link: Link,
  ) {}

  /** Gives the milliseconds until the next look is due. */
  async look(): Promise<number> {
    const { context, link } = this;
    try {
      const found = await inspectSource(context, link, LONG_WAIT);
      if (context.shutdown.draining.aborted) return Infinity;
      // Without its copy, a new consumer would only hold messages back.
      this.take(found.copy ? await reconcileSource(context, found, !this.hasApplied) : found);
    } catch (error) {
      // Not left to the loop, which would try again sooner than an origin should be asked.
      this.fail(error);
    }
    return this.interval;
  }

  get interval(): number {
    return this.isSetUp ? INTERVAL : AWAITING_INTERVAL;
  }

  /** Takes what start-up found, when the server has had no time yet to hear from the origin. */
  begin(found: SourceInspection): void {
    this.take(
      found.origin
        ? { ...found, state: { lag: 0, silence: wasMadeAgain(found) ? Infinity : 0, error: undefined } }
        : found,
      Infinity,
    );
  }

  fail(error: unknown): void {
    this.report([`Its source ${this.link.originLabel} could not be set up or checked: ${messageOf(error)}`]);
  }

  private take(found: SourceInspection, stallAfter?: number): void {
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

/** Reports the origins that start-up did not find, and goes on from there in the background. */
export function watchSources(context: SourcingContext, inspections: readonly SourceInspection[]): void {
  const { clock, shutdown, timings } = context;
  if (timings.pollInterval(INTERVAL) === Infinity || shutdown.draining.aborted || inspections.length === 0) return;
  const stops = inspections.map((found) => {
    const watch = new Watch(context, found.link);
    watch.begin(found);
    // One loop each, so that an origin that does not answer delays no other.
    const loop = new Loop(
      clock,
      () => watch.look(),
      (error) => watch.fail(error),
    );
    const cancel = clock.after(watch.interval, () => loop.wake());
    return (): void => {
      cancel();
      // Not awaited: a look that is under way says nothing more, and ends with the connection.
      void loop.stop();
    };
  });
  shutdown.draining.addEventListener('abort', () => stops.forEach((stop) => stop()), { once: true });
}
