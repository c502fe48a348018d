import type { ConsumerState } from '../../broker/broker.js';
import { CorruptRecord } from '../../broker/corrupt-record.js';
import { ACK, HAND_BACK } from '../../core/delivery/delivery.js';
import type { HeldMessage } from '../../core/delivery/held-message.js';
import type { Step } from '../../core/delivery/pipeline.js';
import type { Original } from './letter-format.js';
import { withReadLimit } from './read-limit.js';
import type { RedriveHead } from './redrive-store.js';
import { redriveNudgeSubject } from '../../core/topology/names.js';
import { toError } from '../../util/error-text.js';
import { retryUntilSuccess } from '../../util/retry.js';
import { Loop } from '../../util/loop.js';
import type { Runner } from '../../core/runtime/runner.js';
import type { BackgroundService } from '../../core/runtime/feature.js';
import type { Work } from '../../core/runtime/work.js';
import type { DeadLetterContext } from './context.js';

/** Polling finds a redrive whose nudge was lost. */
const POLL_INTERVAL = 30_000;

/** The part of the engine that runs this feature's workers. */
export interface RedriveHost {
  readonly isConnected: boolean;
  addRunner(runner: Runner): void;
}

/**
 * Starts a second worker for a handler once an operator has redriven one of its dead letters. Until then the handler
 * has no consumer on the redrive stream, and costs nothing there.
 */
export class RedriveWatch implements BackgroundService {
  private readonly loop: Loop;
  private readonly unlisten: () => void;

  constructor(
    private readonly context: DeadLetterContext,
    /** The handlers that have no such worker yet, by consumer. */
    private readonly waiting: Map<string, () => Work>,
    private readonly host: RedriveHost,
  ) {
    const { broker, clock, notifier, settings } = context;
    const report = (cause: Error): void => {
      // The engine reports a lost connection once, so the errors that it causes here are not reported.
      if (!host.isConnected) return;
      notifier.report(new Error(`The check for redrives failed: ${cause.message}.`, { cause }), {
        source: 'dead-letter',
      });
    };
    this.loop = new Loop(clock, () => this.startNewWorkers(), report);
    this.unlisten = broker.listen(redriveNudgeSubject(settings.service), () => {
      this.loop.wake();
      // Requests for retries share this subscription, because an account can limit their number.
      context.workers.retryRequests.check();
    });
    this.loop.wake();
  }

  reconnected(): void {
    this.loop.wake();
  }

  drain(): void {
    this.unlisten();
    void this.loop.stop();
  }

  private async startNewWorkers(): Promise<number> {
    const { broker, redrives, timings } = this.context;
    const stream = await broker.stream(redrives.box.stream.name);
    // An offline consumer must not hold up the others. The next poll finds it.
    for (const state of stream ? await broker.consumers(stream.config.name, () => false) : [])
      this.start(state, stream!.created);
    return this.waiting.size === 0 ? Infinity : timings.pollInterval(POLL_INTERVAL);
  }

  private start(state: ConsumerState, streamCreated: string): void {
    const { context } = this;
    const work = context.shutdown.draining.aborted ? undefined : this.waiting.get(state.name)?.();
    if (!work) return;
    this.waiting.delete(state.name);
    const plan = context.redrives.plan(state.name, state.config);
    const streamConfig = context.redrives.box.stream.wanted;
    const supervisor = context.workers.supervise({ plan, state, streamCreated, streamConfig });
    const limited = withReadLimit(context, work, unwrapping(context));
    this.host.addRunner(context.workers.start(supervisor, { ...limited, prefetch: 0 }));
  }
}

/** Returns the step that makes a redrive's delivery look like the original message. */
function unwrapping(context: DeadLetterContext): Step {
  const { clock, notifier, redrives, shutdown } = context;
  const report = notifier.reporter('dead-letter');
  return {
    async intercept(held, next) {
      const opened = await retryUntilSuccess(
        clock,
        shutdown.draining,
        (error) => report(error, held),
        () => open(context, held),
      );
      if (!opened) return HAND_BACK;
      if (opened.value instanceof CorruptRecord) {
        report(opened.value, held);
        return ACK;
      }
      const { head, original } = opened.value;
      const { stream, sequence, storedAt, generation } = head;
      held.unwrap({ ...original, stream, sequence, storedAt, generation });
      held.whenConfirmed((confirmed) => {
        if (confirmed) redrives.box.removeParts(head).catch((error: unknown) => report(toError(error), held));
      });
      return next();
    },
  };
}

/**
 * Reads a redrive. A corrupt one is moved to the dead-letter queue, so that it is not lost and does not block the
 * others.
 */
async function open(
  { queue: { store: deadLetters }, redrives }: DeadLetterContext,
  { consumer, message }: HeldMessage,
): Promise<{ head: RedriveHead; original: Original } | CorruptRecord> {
  const letter = redrives.box.parse(message);
  if (!letter.head) return deadLetters.keepCorrupt(consumer, message);
  const { head } = letter;
  const original = await redrives.box.open(letter);
  if (original instanceof CorruptRecord) return deadLetters.keepCorrupt(consumer, message);
  // An interrupted redrive may have left the dead letter behind, which could then be redriven a second time.
  // It can be one large record even if the redrive is in parts.
  const size = head.parts ? head.parts.count * head.parts.size : message.data.length;
  await deadLetters.removeIfStill({ ...head, generation: head.generation - 1 }, head.failedAt, size);
  return { head, original };
}
