import type { Broker, ConsumerState, StreamState } from '../broker/broker.js';
import type { ResetGuard } from '../core/runtime/consumer-kind.js';
import type { Assembly } from '../create-engine.js';
import { filtersOf } from '../core/topology/consumers.js';
import { sequenceAt } from '../core/topology/stream-time.js';
import { needServer } from './consumers.js';
import { JetStreamAdminError } from '../core/errors.js';

/**
 * Options of `JetStreamAdmin.reset`. Without `sequence` or `time`, the consumer moves to its oldest unsettled message.
 */
export interface ResetOptions {
  /** The stream sequence to deliver from. */
  sequence?: number | undefined;
  /** Deliver from the first message that was stored at this time or later. */
  time?: Date | undefined;
  /** Make `idempotency` and the inbox forget all of this consumer's finished work, so that it runs again. */
  reprocess?: boolean | undefined;
  /** Allow a reset that skips messages which were not handled. */
  force?: boolean | undefined;
  /** Check the reset and return what it would do, but change nothing. */
  dryRun?: boolean | undefined;
}

/** What a reset did, or would do. */
export interface ResetResult {
  /** The stream sequence that the consumer delivers from after the reset. */
  sequence: number;
  /** The consumer's position before the reset. Every message before this sequence was settled. */
  from: number;
  /**
   * The last sequence that the consumer had delivered. Messages from `sequence` to this one are delivered again,
   * whether or not they were finished.
   */
  deliveredUpTo: number;
}

/** @internal */
export async function reset(assembly: Assembly, consumer: string, options: ResetOptions): Promise<ResetResult> {
  const { context, directory } = assembly;
  const located = await directory.findOperable(consumer);
  const guard = located.kind.resetGuard;
  guard?.refuseHandler(located);
  const state = located.states[0]!;
  await needServer(context, state.stream, '2.14', 'reset');
  const result = await plan(context.broker, state, options, guard);
  if (options.dryRun) return result;
  if (!guard) return move(assembly, state, options, result);
  return guard.exclusively(state, options.reprocess ?? false, async (beforeMoving) => {
    // The consumer is read again, because its worker kept running until it released the consumer.
    const now = (await directory.findOperable(consumer)).states[0]!;
    return move(assembly, now, options, await plan(context.broker, now, options, guard), beforeMoving);
  });
}

/** Returns what the reset would do, or refuses it. */
async function plan(
  broker: Broker,
  state: ConsumerState,
  options: ResetOptions,
  guard: ResetGuard | undefined,
): Promise<ResetResult> {
  const stream = (await broker.stream(state.stream))!;
  const from = state.settledUpTo + 1;
  const sequence = options.time ? await sequenceAt(broker, stream, options.time.getTime()) : options.sequence;
  if (sequence !== undefined) {
    await refuseBeforeStart(broker, stream, state, sequence);
    if (!options.force) await refuseSkip(broker, stream, state, sequence);
  }
  const { reprocess = false, force = false } = options;
  await guard?.refuseRequest(state.name, stream, { sequence: sequence ?? from, reprocess, force });
  return { sequence: sequence ?? from, from, deliveredUpTo: state.deliveredUpTo };
}

async function move(
  { context, control }: Assembly,
  { stream, name }: ConsumerState,
  { time, sequence, reprocess = false }: ResetOptions,
  result: ResetResult,
  beforeMoving?: () => Promise<void>,
): Promise<ResetResult> {
  const { broker, timings } = context;
  await control.noteReset(name, reprocess);
  // The wait lets every worker read the new epoch before the replay begins.
  if (reprocess) await timings.pause(timings.epochLifetime * 1.1);
  await beforeMoving?.();
  await broker.resetConsumer(stream, name, time ? result.sequence : sequence);
  return result;
}

// This check comes early because the server would only refuse the reset after the epoch had been raised.
async function refuseBeforeStart(
  broker: Broker,
  stream: StreamState,
  { name, config }: ConsumerState,
  sequence: number,
): Promise<void> {
  const { deliver_policy: policy = 'all', opt_start_seq: startSequence = 1, opt_start_time: startTime } = config;
  const isMovable = ['all', 'by_start_sequence', 'by_start_time'].includes(policy);
  const start = startTime ? await sequenceAt(broker, stream, Date.parse(startTime)) : startSequence;
  if (isMovable && sequence >= start) return;
  const limit = isMovable
    ? `was created to start at sequence ${start}, and the server does not move it before that`
    : `has the deliver policy '${policy}', which the server resets only to the ack floor`;
  throw new JetStreamAdminError(
    'unsupported',
    `${name} ${limit}. Deploy the handler with a new \`durable\` and with \`startAt\`.`,
  );
}

async function refuseSkip(broker: Broker, stream: StreamState, state: ConsumerState, sequence: number): Promise<void> {
  const refuse = (harm: string): never => {
    throw new JetStreamAdminError(
      'needs-force',
      `Resetting ${state.name} to ${sequence} would ${harm}. Use \`force\` to do so.`,
    );
  };
  if (sequence > stream.lastSequence + 1) {
    refuse(`skip future messages, because ${state.stream} ends at ${stream.lastSequence}`);
  }
  for (const filter of filtersOf(state.config)) {
    const next = await broker.readHead(state.stream, { next_by_subj: filter, seq: state.settledUpTo + 1 });
    if (!next || next.sequence >= sequence) continue;
    const unhandled = `unhandled messages, from sequence ${next.sequence} on`;
    refuse(stream.config.retention === 'limits' ? `skip ${unhandled}` : `strand ${unhandled}, in ${state.stream}`);
  }
}
