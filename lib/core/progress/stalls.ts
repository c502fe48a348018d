import type { ConsumerState } from '../../broker/broker.js';
import { TABLE } from './effort.js';
import { NOTE_DELAY, type ProgressTracker, sourceOf } from './tracker.js';
import type { Context } from '../context.js';
import type { ProgressNote } from './store.js';
import { sleep } from '../../util/clock.js';
import { formatDuration } from '../../util/duration.js';
import type { Located } from '../runtime/consumer-kind.js';
import type { WaitingMessages } from './waiting.js';

export const DEFAULT_STALL_AFTER = '30s';

/** Returns true if the server delivers nothing new until a message is settled. */
export function isWindowFull({ unsettled, config }: ConsumerState): boolean {
  return config.max_ack_pending! > 0 && unsettled >= config.max_ack_pending!;
}

/**
 * Detects stalled handlers by their progress, whatever the cause. The server knows what is waiting, and when it last
 * delivered and settled a message. Workers' progress notes add what the server cannot see: a long job, a rate limit,
 * hand-backs, and the last error.
 */
export class Stalls {
  /** For each consumer, the server time since which this process has seen undelivered messages. */
  private readonly seenWaitingSince = new Map<string, number>();

  constructor(
    private readonly context: Context,
    private readonly progress: ProgressTracker,
    /** With this reader, one check can find a stall. Without it, waiting is timed from the first check that saw it. */
    private readonly messages?: WaitingMessages,
  ) {}

  /**
   * Returns a sentence that says why the handler is stalled, if it is. `redriving` is its consumer on the redrive
   * stream.
   */
  async find(located: Located, wanted: number, redriving: readonly ConsumerState[] = []): Promise<string[]> {
    const { progress } = this;
    const { consumer, kind, instance, states } = located;
    if (states.length === 0) return [];
    const now = states[0]!.now;
    const own = progress.notesOf(consumer, now);
    // Another process needs at least `NOTE_DELAY`, or a worker's note about a long job might not be stored yet.
    const stallAfter = own ? wanted : Math.max(wanted, NOTE_DELAY);
    // Other workers' notes do not apply to a broadcast: each instance gets all messages, and a killed one's consumer
    // remains.
    const others = instance ? [] : await progress.notesOfOthers(consumer, now);
    // The server does not know whether a table's rows are settled. So each worker relies on its own reads of the table.
    const notes = own ? [...own, ...others.filter(({ source, stuck }) => source !== TABLE || !stuck)] : others;
    const all = [...states, ...redriving];
    const isQuiet = (state: ConsumerState): boolean => !state.isPulled && quietFor(state) >= stallAfter;
    const evidence = { notes, stallAfter, isAbandoned: !own && notes.length === 0 && all.every(isQuiet) };
    let finding = stuckWorker(notes, all, stallAfter);
    for (const state of kind.isPerInstance && !instance ? [] : all) {
      const role = states.includes(state) ? { isPartition: kind.isPartitioned } : { isRedrive: true };
      finding ??= await this.notDelivered(state, role, evidence);
    }
    if (!own && !kind.isPerInstance) finding ??= await this.silentWorkers(located, all, stallAfter);
    if (!finding) return [];
    const error = notes.find((note) => note.error)?.error ?? progress.lastErrorOf(consumer);
    return [`Consumer ${consumer} is stalled: ${finding}.${error ? ` The last error: ${error}` : ''}`];
  }

  private async notDelivered(
    state: ConsumerState,
    { isPartition = false, isRedrive = false }: { isPartition?: boolean | undefined; isRedrive?: boolean },
    { notes, stallAfter, isAbandoned }: { notes: readonly ProgressNote[]; stallAfter: number; isAbandoned: boolean },
  ): Promise<string | undefined> {
    const { lag, unsettled, now } = state;
    const source = sourceOf(state);
    // A partition is pulled whatever other partitions run, but not while its owner works through the messages it holds.
    // Any other consumer may hold messages that wait for a job from the handler's other consumer.
    const isHolding = unsettled > 0 && (isPartition || notes.some((note) => note.runningSince));
    const isBusy = isHolding || notes.some((note) => note.isResting);
    // While a worker exists, an unsettled message that is not redelivered is either running or in its backoff.
    const isWaiting = isAbandoned ? lag + unsettled > 0 : lag > 0 && !isBusy && !isWindowFull(state);
    // A due retry does not count as lag. One check cannot tell a worker that fails to pull from one between two pulls.
    const isNotPulled = unsettled > 0 && !isBusy && !state.isPulled;
    if (!(isWaiting || isNotPulled) || state.paused) {
      this.seenWaitingSince.delete(source);
      return;
    }
    // The messages that an earlier check saw may have been delivered since.
    if ((this.seenWaitingSince.get(source) ?? -1) < state.lastDeliveryAt) this.seenWaitingSince.set(source, now);
    if (quietFor(state) < stallAfter) return;
    const passed = isAbandoned ? state.settledUpTo : state.deliveredUpTo;
    const storedAt = isWaiting ? await this.messages?.firstAfter(state, passed) : undefined;
    if (now - (storedAt ?? this.seenWaitingSince.get(source)!) < stallAfter) return;
    const where = isPartition && !isAbandoned ? ` in ${state.name}` : '';
    const cause = isAbandoned ? ', as no worker asks for them' : '';
    const what = isRedrive ? 'redriven dead letter(s)' : 'message(s)';
    const count = isPartition && isAbandoned ? 'messages' : `${lag + unsettled} ${what}`;
    return `${count} wait${where}, and none was delivered for ${formatDuration(stallAfter)}${cause}`;
  }

  /**
   * Finds deliveries that led to neither a settled message nor a note. That is a stall too, as a full server stores no
   * notes.
   */
  private async silentWorkers(
    { consumer: handler, kind }: Located,
    states: readonly ConsumerState[],
    stallAfter: number,
  ): Promise<string | undefined> {
    const { broker, clock } = this.context;
    const { progress } = this;
    const settledAt = Math.max(...states.map(({ lastSettledAt }) => lastSettledAt));
    const latest = states.reduce((a, b) => (b.lastDeliveryAt > a.lastDeliveryAt ? b : a));
    const { lastDeliveryAt, now } = latest;
    const isExplained = async (): Promise<boolean> => (await progress.store.read(handler)).writtenAt >= lastDeliveryAt;
    if (latest.paused || latest.unsettled === 0 || now - lastDeliveryAt > stallAfter) return;
    if (now - settledAt < stallAfter || (await isExplained())) return;
    if (now - ((await this.messages?.oldest([latest])) ?? now) < stallAfter) return;
    if (await kind.explainsSilence?.(handler, now)) return;
    await sleep(clock, Math.max(0, lastDeliveryAt + NOTE_DELAY - now));
    const after = await broker.consumer(latest.stream, latest.name);
    if (!after || after.lastSettledAt > settledAt || (await isExplained())) return;
    return (
      `messages are delivered, but none was settled for ${formatDuration(stallAfter)}, and no worker says why. ` +
      "The server may be full; see the workers' logs"
    );
  }
}

function stuckWorker(
  notes: readonly ProgressNote[],
  states: readonly ConsumerState[],
  stallAfter: number,
): string | undefined {
  const now = states[0]!.now;
  // A duplicate of a long job is handed back, with no error, until that job ends.
  const hasLongJob = notes.some(({ runningSince = now }) => now - runningSince >= stallAfter);
  const isStalled = notes.some(({ source, stuck, error, isOfAcks }) => {
    const state = states.find((each) => sourceOf(each) === source);
    if (!stuck || state?.paused || (hasLongJob && !error)) return false;
    const { unsettled = 0, lastSettledAt = 0, lastDeliveryAt = 0, resumedAt = 0 } = state ?? {};
    if (isOfAcks && unsettled === 0) return false;
    // A lost ack blocks its message until the server redelivers it.
    const until = isOfAcks && Math.max(lastSettledAt, lastDeliveryAt) < stuck[1] ? now : stuck[1];
    return until - Math.max(stuck[0], lastSettledAt, resumedAt) >= stallAfter;
  });
  return isStalled ? `its workers have work, and none of it was settled for ${formatDuration(stallAfter)}` : undefined;
}

/** A pause does not count, because the server may deliver nothing for a few seconds after it. */
function quietFor({ now, created, lastDeliveryAt, lastSettledAt, resumedAt = 0 }: ConsumerState): number {
  return now - Math.max(lastDeliveryAt, lastSettledAt, resumedAt, Date.parse(created));
}
