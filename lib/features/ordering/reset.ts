import type { ConsumerState, StreamState } from '../../broker/broker.js';
import { headersFrom } from '../../broker/headers.js';
import { JetStreamAdminError } from '../../core/errors.js';
import { Coordinator } from './leases/coordinator.js';
import { directLayoutOf, isGroupScheme } from './layout.js';
import type { LeaseTable } from './leases/lease-table.js';
import { LoadMeter } from './leases/load-meter.js';
import { LeaseRecord } from './leases/lease-record.js';
import { positionKey } from './keys/order-store.js';
import { nudgeSubject } from '../../core/topology/names.js';
import { finishesWithin } from '../../util/clock.js';
import { formatDuration, NANOS_PER_MILLI } from '../../util/duration.js';
import { show } from '../../util/text.js';
import type { ResetGuard } from '../../core/runtime/consumer-kind.js';
import type { OrderingContext } from './context.js';

/**
 * The operator polls often, because it may have no permission to subscribe to nudges. If it dies, the workers continue
 * when its lease expires.
 */
const TIMING = { lease: 10_000, beat: 200 };
/** The extra time to notice an expired lease and to hand the partition over. */
const MARGIN = 5000;

/** Only a handler with `copy: false` can be reset, and only while no worker has its lease. */
export function orderedResetGuard(context: OrderingContext): ResetGuard {
  return {
    refuseHandler({ consumer, copy, kind }) {
      if (copy === false) return;
      throw new JetStreamAdminError(
        'unsupported',
        `${consumer} ${kind.name === 'ordered' ? 'is' : 'has'} \`${kind.name}\`, and cannot be reset, as its partitions keep only what is unsettled. To replay in ` +
          `order, deploy the handler with a new \`durable\` and with \`startAt\`. One with \`${kind.name}.copy: false\` can be reset.`,
      );
    },
    async refuseRequest(consumer, stream, { sequence, reprocess, force }) {
      await refuseBlockedKeys(context, consumer);
      if (reprocess && !force) await refusePartialVersions(context, consumer, stream, sequence);
    },
    exclusively: (state, reprocess, reset) =>
      holdingLease(context, state, (confirmLease) =>
        reset(async () => {
          confirmLease();
          if (reprocess) await forgetPositions(context, state.name);
          confirmLease();
        }),
      ),
  };
}

/** Throws if a key is parked or waiting, because its backlog would run before the replay of earlier messages. */
async function refuseBlockedKeys({ order }: OrderingContext, consumer: string): Promise<void> {
  for await (const { key, scheme } of order.allBlockedKeys(consumer)) {
    throw new JetStreamAdminError(
      'unsupported',
      isGroupScheme(scheme)
        ? `${consumer} has groups with a backlog, such as ${show(key)}, which the replay would be mixed with. Let a ` +
            'worker finish them, and reset it when status() shows no waiting groups.'
        : `${consumer} has parked or waiting keys, such as ${show(key)}, whose messages would run out of order with the ` +
            'replay. Redrive or discard them, and reset it when status() shows none.',
    );
  }
}

/**
 * Throws unless the replay starts at the stream's first message ever, because `reprocess` makes every versioned key
 * expect its first version again.
 */
async function refusePartialVersions(
  context: OrderingContext,
  consumer: string,
  { config, firstSequence }: StreamState,
  sequence: number,
): Promise<void> {
  const isWhole = sequence <= firstSequence && firstSequence <= Math.max(config.first_seq ?? 0, 1);
  if (isWhole || !(await context.order.positions.after(positionFilter(consumer), 0))) return;
  throw new JetStreamAdminError(
    'needs-force',
    `${consumer} is \`versioned\`, and \`reprocess\` makes each key expect its first version again. This replay does not ` +
      'begin with the first message that the stream ever had, so keys may begin with a gap. Use `force` to accept that.',
  );
}

async function forgetPositions({ broker, order: { positions } }: OrderingContext, consumer: string): Promise<void> {
  const filter = positions.subject(positionFilter(consumer));
  // The records are deleted with markers, because an operator may write to the bucket but not remove messages from it.
  const deletion = headersFrom([['KV-Operation', ['DEL']]]);
  const last = (await broker.read(positions.stream, { last_by_subj: filter }))?.sequence ?? 0;
  for (let sequence = 0; sequence < last;) {
    const record = await broker.read(positions.stream, { next_by_subj: filter, seq: sequence + 1 });
    if (record?.data.length) await broker.publish(record.subject, new Uint8Array(0), deletion);
    sequence = record?.sequence ?? last;
  }
}

/**
 * Takes the lease of a handler with `copy: false`, as a worker would, and holds it while `work` runs. By then the
 * active worker has finished its running handlers and handed back its other messages, and it restarts the partition
 * afterwards. `confirm` throws if the lease is lost.
 */
async function holdingLease<T>(
  context: OrderingContext,
  state: ConsumerState,
  work: (confirm: () => void) => Promise<T>,
): Promise<T> {
  const { broker, clock, order, settings, timings } = context;
  const record = new LeaseRecord(order, directLayoutOf(state)!, state.created);
  const nudges = nudgeSubject(settings.service, state.name);
  let isWanted = true;
  let isOwner = false;
  let settle: { resolve: () => void; reject: (error: Error) => void };
  const owned = new Promise<void>((resolve, reject) => (settle = { resolve, reject }));
  const coordinator: Coordinator = new Coordinator({
    clock,
    timing: TIMING,
    meter: new LoadMeter(clock.now()),
    layout: state.created,
    partitions: 1,
    read: async () => {
      const entry = await record.read();
      return isWanted && entry?.value ? { ...entry, value: claimedBy(entry.value, coordinator.worker) } : entry;
    },
    replace: (table, revision) => record.replace(table, revision),
    serverNow: async () => (await broker.stream(state.stream))?.now ?? 0,
    nudge: () => broker.signal(nudges),
    working: () => new Set(isWanted && isOwner ? [0] : []),
    observe: ({ partitions }) => {
      isOwner = partitions[0]!.owner === coordinator.worker;
      if (isOwner) settle.resolve();
    },
    // The workers are nudged here, because `read` adds the claim, so the coordinator does not see it as a change.
    renewed: () => isWanted && !isOwner && broker.signal(nudges),
    lapsed: () => {},
    failed: (error) => settle.reject(error),
  });
  // Nudges are needed if polling is off, because the workers then answer only with a nudge.
  const unlisten =
    timings.pollInterval(TIMING.beat) === Infinity ? broker.listen(nudges, () => coordinator.look()) : undefined;
  const left = coordinator.run();
  try {
    const timeout = (2 * state.config.ack_wait!) / NANOS_PER_MILLI + MARGIN;
    if (!(await finishesWithin(clock, timeout, owned))) {
      const what = `${state.name} was not reset, as its worker did not finish its running handlers within`;
      throw new JetStreamAdminError(
        'unsupported',
        `${what} ${formatDuration(timeout)}. Try again, or stop the worker first.`,
      );
    }
    return await work(() => {
      if (!isOwner || !coordinator.isSafe)
        throw new Error(`${state.name} was not reset, as its lease was lost. Try again.`);
    });
  } finally {
    isWanted = false;
    coordinator.leave();
    await left;
    unlisten?.();
  }
}

/** Returns the table with the operator as a member, and as the partition's next owner. */
function claimedBy(table: LeaseTable, operator: string): LeaseTable {
  const member = { beat: table.counter, lease: TIMING.lease, leaving: false, hotKeys: [] };
  return {
    ...table,
    workers: { [operator]: member, ...table.workers },
    partitions: table.partitions.map((entry) => ({ ...entry, target: operator })),
  };
}

function positionFilter(consumer: string): string {
  return positionKey(consumer, '').replace(/[^.]+$/, '*');
}
