import type { Engine } from '../core/runtime/engine.js';
import { readSources } from '../features/sourcing/status.js';
import * as check from '../util/check.js';
import { finishesWithin } from '../util/clock.js';
import { type Duration, formatDuration, toMillis } from '../util/duration.js';
import { messageOf } from '../util/error-text.js';
import { locate, type Located } from './consumers.js';
import { copyProblems } from '../features/ordering/status.js';
import { DEFAULT_STALL_AFTER, relayStall, Stalls } from '../core/progress/stalls.js';
import { fullLetterProblems, fullWindowProblem } from './status.js';

/** When `JetStreamHealthIndicator` takes something for stuck. */
export interface HealthOptions {
  /** Work that waits is stalled when none of it was settled for this long. Default `'30s'`. */
  stallAfter?: Duration;
  /** A handler that has been running for this long is pointed out. Default `'5m'`. */
  heldTooLong?: Duration;
}

/** The state of the transport in one process. */
export interface JetStreamHealth {
  /** It is `down` when there are problems. */
  status: 'up' | 'down';
  /** What keeps messages from flowing. */
  problems: string[];
  /** What deserves a look, and is not mended by a restart. */
  warnings: string[];
}

type Findings = Omit<JetStreamHealth, 'status'>;

const READ_TIMEOUT = 3000;
const MAX_LONG_RUNNERS_NAMED = 10;
const checkOptions = check.object({ stallAfter: check.duration(1), heldTooLong: check.duration(1) });

/**
 * Tells whether this process's handlers, sources and relay are working, in the shape that `@nestjs/terminus` takes.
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
  constructor(private readonly engine: Engine) {
    this.stalls = new Stalls(engine.services);
  }

  /** Answers within about three seconds, whatever is down. */
  async check<Key extends string = 'jetstream'>(
    key: Key = 'jetstream' as Key,
    options: HealthOptions = {},
  ): Promise<Record<Key, JetStreamHealth>> {
    const mistakes = checkOptions(options, '');
    if (mistakes.length > 0) throw new TypeError(`JetStreamHealthIndicator: ${mistakes.join(' ')}`);
    const found: Findings = { problems: [], warnings: this.longRunners(toMillis(options.heldTooLong ?? '5m')) };
    const { status } = this.engine;
    if (status === 'connected') await this.inspect(found, toMillis(options.stallAfter ?? DEFAULT_STALL_AFTER));
    else
      found.problems.push(
        status === 'draining' || status === 'closed' ? `The transport is ${status}.` : 'NATS is disconnected.',
      );
    const health = { status: found.problems.length > 0 ? 'down' : 'up', ...structuredClone(found) };
    return { [key]: health } as Record<Key, JetStreamHealth>;
  }

  private async inspect(found: Findings, stallAfter: number): Promise<void> {
    const { services, consumers } = this.engine;
    const bounded = async (what: string, work: Promise<void>): Promise<void> => {
      try {
        if (!(await finishesWithin(services.clock, READ_TIMEOUT, work))) throw new Error('there was no answer in time');
      } catch (error) {
        found.problems.push(`${what} could not be read: ${messageOf(error)}.`);
      }
    };
    await Promise.all([
      ...consumers.map((record) =>
        bounded(
          `Consumer ${record.consumer}`,
          locate(services, record).then((located) => this.inspectHandler(located, found, stallAfter)),
        ),
      ),
      bounded('The dead letters', consumers.length > 0 ? this.inspectDeadLetters(found) : Promise.resolve()),
      bounded('The sources', this.inspectSources(found, stallAfter)),
      bounded('The outbox', this.inspectRelay(found, stallAfter)),
    ]);
  }

  private async inspectHandler(located: Located, found: Findings, stallAfter: number): Promise<void> {
    const { consumer, instance, states } = located;
    if (states.length === 0) return void found.problems.push(`Consumer ${consumer} is gone.`);
    if (states.some(({ paused }) => paused)) found.warnings.push(`Consumer ${consumer} is paused.`);
    found.warnings.push(...states.flatMap((state) => fullWindowProblem(state) ?? []));
    const { broker, redrives } = this.engine.services;
    const redriving = instance ? undefined : await broker.consumer(redrives.box.stream.name, consumer);
    const [stalls, ofCopy] = await Promise.all([
      this.stalls.find(located, stallAfter, redriving ? [redriving] : []),
      copyProblems(this.engine.services, located, stallAfter),
    ]);
    found.problems.push(...stalls, ...ofCopy.map((problem) => `Consumer ${consumer} is stalled. ${problem}`));
  }

  private async inspectDeadLetters(found: Findings): Promise<void> {
    const { broker, deadLetters } = this.engine.services;
    found.warnings.push(...fullLetterProblems(await broker.stream(deadLetters.box.stream.name)));
  }

  private async inspectSources(found: Findings, stallAfter: number): Promise<void> {
    const { services } = this.engine;
    const copies = services.settings.streams.flatMap(({ name, sources, mirror }) =>
      (mirror ?? sources?.[0]) ? name : [],
    );
    for (const { stream, origin, paused, problems } of await readSources(services, copies, stallAfter)) {
      found.problems.push(...problems.map((problem) => `Source ${origin} of stream ${stream}: ${problem}`));
      if (paused) found.warnings.push(`Source ${origin} of stream ${stream} is paused.`);
    }
  }

  private async inspectRelay(found: Findings, stallAfter: number): Promise<void> {
    const { database } = this.engine.services;
    if (!database) return;
    found.problems.push(...(await relayStall(this.engine.services, stallAfter)));
    const [first, ...others] = (await database.status()).outbox.failing;
    if (!first) return;
    const more = others.length > 0 ? `, nor can ${others.length} more` : '';
    found.warnings.push(`Outbox row ${first.row} cannot be published (${first.error})${more}.`);
  }

  private longRunners(limit: number): string[] {
    const startedBy = this.engine.services.clock.now() - limit;
    return this.engine.unsettled
      .filter(({ startedAt, isWaiting }) => !isWaiting && startedAt !== undefined && startedAt <= startedBy)
      .slice(0, MAX_LONG_RUNNERS_NAMED)
      .map(
        ({ consumer, subject, sequence }) =>
          `Consumer ${consumer} has held ${subject} (sequence ${sequence}) for over ${formatDuration(limit)}.`,
      );
  }
}
