import type { Broker, ConsumerState, StreamState } from '../broker/broker.js';
import { EPOCH_LIFETIME } from '../core/runtime/epoch.js';
import type { Services } from '../core/runtime/services.js';
import { filtersOf } from '../core/topology/consumers.js';
import { sequenceAt } from '../core/topology/stream-time.js';
import { sleep } from '../util/clock.js';
import { findConsumer, needServer } from './consumers.js';
import { forgetPositions, holdingLease, refuseBlockedKeys, refusePartialVersions } from '../features/ordering/reset.js';
import { JetStreamAdminError } from '../core/errors.js';

/** Where `JetStreamAdmin.reset` moves a consumer. With neither `sequence` nor `time`, to its oldest unsettled message. */
export interface ResetOptions {
  /** The stream sequence to deliver from. */
  sequence?: number | undefined;
  /** Deliver from the first message that was stored at this time or later. */
  time?: Date | undefined;
  /** Make `idempotency` and the inbox forget all of this consumer's finished work, so that it runs again. */
  reprocess?: boolean | undefined;
  /** Allow a reset that passes over messages which were not handled. */
  force?: boolean | undefined;
  /** Only check it, and say what it would do. */
  dryRun?: boolean | undefined;
}

/** What a reset did, or would do. */
export interface ResetResult {
  /** The stream sequence that it delivers from now. */
  sequence: number;
  /** Where it stood: all before this sequence was settled. */
  from: number;
  /** The last that it had delivered. What the stream has from `sequence` to here comes again, finished or not. */
  deliveredUpTo: number;
}

/** @internal */
export async function reset(services: Services, consumer: string, options: ResetOptions): Promise<ResetResult> {
  const { kind, copy, states } = await findConsumer(services, consumer);
  const isOrdered = kind === 'ordered';
  if (isOrdered && copy !== false) {
    throw new JetStreamAdminError(
      'unsupported',
      `${consumer} is \`ordered\`, and cannot be reset, as its partitions keep only what is unsettled. To replay in ` +
        'order, deploy the handler with a new `durable` and with `startAt`. One with `ordered.copy: false` can be reset.',
    );
  }
  needServer(services, '2.14', 'reset');
  const state = states[0]!;
  const result = await plan(services, state, options, isOrdered);
  if (options.dryRun) return result;
  if (!isOrdered) return move(services, state, options, result);
  return holdingLease(services, state, async (confirm) => {
    // The worker went on until it let go.
    const now = (await findConsumer(services, consumer)).states[0]!;
    return move(services, now, options, await plan(services, now, options, true), async () => {
      confirm();
      if (options.reprocess) await forgetPositions(services, consumer);
      confirm();
    });
  });
}

/** Returns what the reset would do, or refuses it. */
async function plan(
  services: Services,
  state: ConsumerState,
  options: ResetOptions,
  isOrdered: boolean,
): Promise<ResetResult> {
  const { broker } = services;
  const stream = (await broker.stream(state.stream))!;
  const from = state.settledUpTo + 1;
  const sequence = options.time ? await sequenceAt(broker, stream, options.time.getTime()) : options.sequence;
  if (sequence !== undefined) {
    await refuseBeforeStart(broker, stream, state, sequence);
    if (!options.force) await refuseSkip(broker, stream, state, sequence);
  }
  if (isOrdered) await refuseBlockedKeys(services, state.name);
  if (isOrdered && options.reprocess && !options.force) {
    await refusePartialVersions(services, state.name, stream, sequence ?? from);
  }
  return { sequence: sequence ?? from, from, deliveredUpTo: state.deliveredUpTo };
}

async function move(
  services: Services,
  { stream, name }: ConsumerState,
  { time, sequence, reprocess = false }: ResetOptions,
  result: ResetResult,
  beforeMoving?: () => Promise<void>,
): Promise<ResetResult> {
  const { broker, clock, control } = services;
  await control.noteReset(name, reprocess);
  if (reprocess && !services.hasManualClock) await sleep(clock, EPOCH_LIFETIME * 1.1);
  await beforeMoving?.();
  await broker.resetConsumer(stream, name, time ? result.sequence : sequence);
  return result;
}

// The server would refuse it too, but only after the epoch was raised.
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
    ? `was made to start at sequence ${start}, and the server does not move it before that`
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
    refuse(`skip messages that are still to come, as ${state.stream} ends at ${stream.lastSequence}`);
  }
  for (const filter of filtersOf(state.config)) {
    const next = await broker.read(state.stream, { next_by_subj: filter, seq: state.settledUpTo + 1 });
    if (!next || next.sequence >= sequence) continue;
    const unhandled = `unhandled messages, from sequence ${next.sequence} on`;
    refuse(stream.config.retention === 'limits' ? `skip ${unhandled}` : `strand ${unhandled}, in ${state.stream}`);
  }
}
