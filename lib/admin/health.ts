import type { Findings } from '../core/runtime/feature.js';
import type { Assembly } from '../create-engine.js';
import * as check from '../util/check.js';
import { finishesWithin } from '../util/clock.js';
import { type Duration, formatDuration, toMillis } from '../util/duration.js';
import { messageOf } from '../util/error-text.js';
import type { Located } from '../core/runtime/consumer-kind.js';
import { DEFAULT_STALL_AFTER, Stalls } from '../core/progress/stalls.js';
import { fullClusterHint } from '../core/storage/pressure.js';
import { fullWindowProblem } from './status.js';

/** The time limits after which `JetStreamHealthIndicator` reports work as stuck. */
export interface HealthOptions {
  /**
   * Waiting work is reported as stalled when none of it was settled for this long. A message that is retried for this
   * long without using an attempt causes a warning. Default `'30s'`.
   */
  stallAfter?: Duration;
  /** A handler that has been running for this long causes a warning. Default `'5m'`. */
  heldTooLong?: Duration;
}

/** The state of the transport in one process. */
export interface JetStreamHealth {
  /** `down` if `problems` is not empty. */
  status: 'up' | 'down';
  /** Faults that stop messages from being processed. */
  problems: string[];
  /** Conditions that need attention, but that a restart does not fix. */
  warnings: string[];
}

const READ_TIMEOUT = 3000;
const MAX_LONG_RUNNERS_NAMED = 10;
const checkOptions = check.object({ stallAfter: check.duration(1), heldTooLong: check.duration(1) });

/**
 * A health check for this process's handlers, sources and outbox relay. Its result has the format that
 * `@nestjs/terminus` expects.
 *
 * @example
 * @Get('health')
 * check() {
 *   return this.health.check([() => this.jetStream.check()]);
 * }
 */
export class JetStreamHealthIndicator {
  private readonly stalls: Stalls;

  /** @internal */
  constructor(private readonly assembly: Assembly) {
    this.stalls = new Stalls(assembly.context, assembly.progress);
  }

  /** Returns the health within about three seconds, even if NATS or the database is down. */
  async check<Key extends string = 'jetstream'>(
    key: Key = 'jetstream' as Key,
    options: HealthOptions = {},
  ): Promise<Record<Key, JetStreamHealth>> {
    const mistakes = checkOptions(options, '');
    if (mistakes.length > 0) throw new TypeError(`JetStreamHealthIndicator: ${mistakes.join(' ')}`);
    const found: Findings = { problems: [], warnings: this.longRunners(toMillis(options.heldTooLong ?? '5m')) };
    const stallAfter = toMillis(options.stallAfter ?? DEFAULT_STALL_AFTER);
    found.warnings.push(...this.assembly.progress.postponements.warnings(stallAfter));
    const { status, backgroundStart } = this.assembly.engine;
    if (status === 'draining' || status === 'closed') found.problems.push(`The transport is ${status}.`);
    else {
      found.problems.push(...(backgroundStart?.problems ?? []));
      if (status === 'connected') await this.inspect(found, stallAfter);
      // Before the first connection, a start in the background has named the reason already.
      else if (found.problems.length === 0 || backgroundStart?.isDone('connection'))
        found.problems.push('NATS is disconnected.');
    }
    const health = { status: found.problems.length > 0 ? 'down' : 'up', ...structuredClone(found) };
    return { [key]: health } as Record<Key, JetStreamHealth>;
  }

  private async inspect(found: Findings, stallAfter: number): Promise<void> {
    const { context, directory, engine, features } = this.assembly;
    const bounded = async (what: string, work: Promise<void>): Promise<void> => {
      try {
        if (!(await finishesWithin(context.clock, READ_TIMEOUT, work))) throw new Error('there was no answer in time');
      } catch (error) {
        found.problems.push(`${what} could not be read: ${messageOf(error)}.${fullClusterHint(error)}`);
      }
    };
    await Promise.all([
      ...engine.handlers.map(({ record }) =>
        bounded(
          `Consumer ${record.consumer}`,
          directory.locate(record).then((located) => this.inspectHandler(located, found, stallAfter)),
        ),
      ),
      ...features
        .flatMap(({ healthCheck }) => healthCheck ?? [])
        .map((each) => bounded(each.what, each.run(found, stallAfter))),
    ]);
  }

  private async inspectHandler(located: Located, found: Findings, stallAfter: number): Promise<void> {
    const { consumer, instance, kind, states } = located;
    if (states.length === 0) {
      found.problems.push(`Consumer ${consumer} is gone.`);
      return;
    }
    if (states.some(({ paused }) => paused)) found.warnings.push(`Consumer ${consumer} is paused.`);
    found.warnings.push(...states.flatMap((state) => fullWindowProblem(state) ?? []));
    const redriving = instance ? undefined : await this.assembly.deadLetters.redrives.consumerOf(consumer);
    const [stalls, ofKind = { problems: [], warnings: [] }] = await Promise.all([
      this.stalls.find(located, stallAfter, redriving ? [redriving] : []),
      kind.readFindings?.(located, stallAfter),
    ]);
    found.problems.push(...stalls, ...ofKind.problems.map((problem) => `Consumer ${consumer} is stalled. ${problem}`));
    found.warnings.push(...ofKind.warnings);
  }

  private longRunners(limit: number): string[] {
    const startedBy = this.assembly.context.clock.now() - limit;
    return this.assembly.engine.unsettled
      .filter(({ startedAt, isWaiting }) => !isWaiting && startedAt !== undefined && startedAt <= startedBy)
      .slice(0, MAX_LONG_RUNNERS_NAMED)
      .map(
        ({ consumer, subject, sequence }) =>
          `Consumer ${consumer} has held ${subject} (sequence ${sequence}) for over ${formatDuration(limit)}.`,
      );
  }
}
