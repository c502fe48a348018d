import type { StreamState } from '../../../broker/broker.js';
import { type Layout, layoutChange, layoutOf } from '../layout.js';
import { reconcileOrderedSource } from './source.js';
import { DEFAULT_COPY_STALL } from '../../sourcing/stall.js';
import { orderStream } from '../../../core/topology/names.js';
import { createStreamIfMissing } from '../../../core/topology/streams.js';
import { messageOf } from '../../../util/error-text.js';
import { auditCopy } from './audit.js';
import { boundOf } from './bound.js';
import { cutOffProblem, mayLackRoom, problemsOfCopy } from './problems.js';
import { inspectCopy } from './inspect.js';
import { purgeSettled } from './purge.js';
import { copyRestarter } from './restart.js';
import type { OrderingContext } from '../context.js';

/** How often the partition stream's size is read. A server that was refused tries to copy again after two seconds. */
const SIZE_CHECK_INTERVAL = 1000;
const FILLING_SHARE = 0.25;

/** Schedules the maintenance of an ordered handler's partition stream. */
export class CopyMaintenance {
  /** How often `run` should be called. */
  readonly interval: number;
  private readonly callsPerRound: number;
  private readonly restartCopy: ReturnType<typeof copyRestarter>;
  private calls = 0;
  private hasBegun = false;
  private lastProblems: string[] = [];

  constructor(
    private readonly context: OrderingContext,
    private readonly layout: Layout,
    /** The time between two rounds while there is no lack of room. */
    usualInterval: number,
  ) {
    const checkInterval = layout.copy === false ? Infinity : context.timings.pollInterval(SIZE_CHECK_INTERVAL);
    this.callsPerRound = checkInterval < usualInterval ? Math.round(usualInterval / checkInterval) : 1;
    this.interval = usualInterval / this.callsPerRound;
    this.restartCopy = copyRestarter(context.broker);
  }

  /**
   * Runs a round if one is due, and returns the problems to report. One worker in charge is enough. But on a full server
   * no worker may get a lease until there is room, so all of them purge. That is safe, as it removes only settled messages.
   */
  async run(isInCharge: boolean): Promise<string[]> {
    const { broker, pressure, settings } = this.context;
    const isDue = ++this.calls % this.callsPerRound === 0;
    const isFull = pressure.refusal !== undefined;
    if (!isInCharge && !isFull) return [];
    const name = orderStream(settings.service, this.layout.consumer);
    const copy = await broker.stream(name);
    if (!isDue && !(copy && (isFull || needsRoomSoon(copy) || this.hasJustBegun(copy)))) return [];
    const known = isDue ? [] : this.lastProblems;
    this.lastProblems = copy
      ? await this.maintain(copy, isFull)
      : [`The partition stream ${name} was deleted. Restart the service with \`startAt\` set.`];
    return this.lastProblems.filter((problem) => !known.includes(problem));
  }

  /** Returns true once, when a sourcing consumer has delivered something, because its window can then be widened. */
  private hasJustBegun({ config, lastSequence }: StreamState): boolean {
    if (this.hasBegun || lastSequence === 0 || !config.sources?.[0]?.consumer) return false;
    return (this.hasBegun = true);
  }

  /** Checks the partition stream against its origin, and purges the settled messages. Returns the problems found. */
  private async maintain(copy: StreamState, isFull: boolean): Promise<string[]> {
    const { context, layout } = this;
    if (layoutChange(layoutOf(copy.config), layout)) {
      return [
        `The partition stream ${copy.config.name} was recreated with another layout. Stop this version of the service.`,
      ];
    }
    // A failed check must not stop the purge, which frees storage.
    const problems = await checkCopy(context, copy, this.restartCopy).catch((error: unknown) => [
      `The partition stream could not be checked against ${layout.origin}: ${messageOf(error)}.`,
    ]);
    if (copy.messages > 1) await purgeSettled(context.broker, copy, layout.partitions, isFull);
    return problems;
  }
}

/** Returns true if the copy is nearing its bound, or has stopped with messages left, as it does when storage is full. */
function needsRoomSoon(copy: StreamState): boolean {
  const hasStopped = copy.sourceLag > 0 && copy.now - (copy.lastStoredAt ?? 0) >= SIZE_CHECK_INTERVAL / 2;
  return hasStopped || copy.bytes > boundOf(copy) * FILLING_SHARE;
}

async function checkCopy(
  context: OrderingContext,
  copy: StreamState,
  restartCopy: (copy: StreamState) => void,
): Promise<string[]> {
  const { broker, settings } = context;
  const declared = settings.streams.find((each) => each.name === layoutOf(copy.config).origin);
  if (declared) await createStreamIfMissing(broker, declared);
  await reconcileOrderedSource(context, copy);
  const found = await inspectCopy(context, copy);
  const problems = problemsOfCopy(copy, found, DEFAULT_COPY_STALL);
  if (!found) return problems;
  const cutOff = cutOffProblem(found);
  if (cutOff) restartCopy(copy);
  if (mayLackRoom(found, context.pressure.refusal !== undefined)) await context.reserve.lendToServer();
  await auditCopy(context, found);
  return cutOff && problems.length === 0 ? [cutOff] : problems;
}
