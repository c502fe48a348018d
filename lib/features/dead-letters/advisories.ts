import type { ConsumerState, NewStream, StreamState } from '../../broker/broker.js';
import { CorruptRecord } from '../../broker/corrupt-record.js';
import { ACK, type Delivery, type Outcome } from '../../core/delivery/delivery.js';
import type { StreamNeed } from '../../core/needs/needs.js';
import { internalStreamNeed } from '../../core/needs/own-stream-needs.js';
import { raiseReplicasOrWarn } from '../../core/storage/replicas.js';
import { applyConsumer, type ConsumerPlan } from '../../core/topology/consumers.js';
import { advisoryName, advisorySubject, FORMAT, FORMAT_METADATA } from '../../core/topology/names.js';
import { createStreamIfMissing } from '../../core/topology/streams.js';
import { NANOS_PER_MILLI } from '../../util/duration.js';
import { reviveError, toError } from '../../util/error-text.js';
import * as shape from '../../util/shape.js';
import { SubjectPattern } from '../../util/subject.js';
import { checkPermissions, readSubject } from '../../core/topology/permissions.js';
import type { Provisioned } from '../../core/runtime/supervisor.js';
import type { Work } from '../../core/runtime/work.js';
import type { DeadLetterContext } from './context.js';

// When a bound consumer reaches `max_deliver` before a worker decides an outcome, only the server's advisory reports
// it. A stream keeps the advisories while all workers are down, and a consumer delivers each one to one worker.

interface Advisory {
  stream: string;
  consumer: string;
  stream_seq: number;
  deliveries: number;
  timestamp: string;
}

const ADVISORY = shape.object({
  stream: shape.text,
  consumer: shape.text,
  stream_seq: (sequence) => shape.count(sequence) && sequence !== 0,
  deliveries: shape.count,
  timestamp: shape.date,
});

const RETRY_DELAY = 2000;

/**
 * Returns the advisories' consumer, and their stream unless an operator's stream already has the subject. A subject can
 * be in only one stream.
 */
export async function planAdvisories(
  { broker, settings }: DeadLetterContext,
  label: string,
  bound: ConsumerState,
  origin: NewStream,
): Promise<{ plan: ConsumerPlan; need: StreamNeed | undefined }> {
  const name = advisoryName(bound.stream, bound.name);
  const filter = advisorySubject(bound.stream, bound.name);
  const [stream = name] = await broker.streamsFor(filter);
  const base: NewStream = { name, subjects: [filter], retention: 'workqueue', metadata: { [FORMAT_METADATA]: FORMAT } };
  const internal = internalStreamNeed(settings.internalStreams, base, [origin]);
  // Other services may share the stream, so only its replicas change once it exists.
  const wantedOn = ({ config }: StreamState): NewStream => ({
    name,
    num_replicas: Math.max(config.num_replicas, internal.config.num_replicas!),
  });
  const need = { ...internal, wantedOn, purpose: '`max_deliver` advisories' };
  // An operator's stream also holds advisories from before this service existed, which are skipped.
  const options = { durable: name, startAt: stream === name ? 'first' : 'new' } as const;
  // Services that share the bound consumer share this consumer too, so it belongs to none of them.
  return { plan: { label, service: name, stream, name, filter, options }, need: stream === name ? need : undefined };
}

export async function provisionAdvisories(
  context: DeadLetterContext,
  label: string,
  bound: ConsumerState,
  origin: NewStream,
): Promise<Provisioned> {
  const { broker } = context;
  await checkPermissions(broker, label, [readSubject(bound.stream)]);
  const { plan, need } = await planAdvisories(context, label, bound, origin);
  if (need && (await createStreamIfMissing(broker, need.config, need.leeway)))
    await raiseReplicasOrWarn(context, plan.stream, need.config.num_replicas!);
  const state = await applyConsumer(broker, plan);
  return { plan, state, streamConfig: need?.config, streamCreated: (await broker.stream(plan.stream))?.created ?? '' };
}

export function advisoryWork(context: DeadLetterContext): Work {
  const report = context.notifier.reporter('dead-letter');
  const handle = async (delivery: Delivery): Promise<Outcome> => {
    const advisory = shape.parse<Advisory>(new TextDecoder().decode(delivery.data), ADVISORY);
    if (!advisory || advisorySubject(advisory.stream, advisory.consumer) !== delivery.subject) {
      const advice = 'It is skipped. If the server sent it, a message ran out of deliveries and has no dead letter.';
      report(new CorruptRecord('max-deliveries advisory', delivery.stream, delivery.sequence, advice), delivery);
      return ACK;
    }
    try {
      await deadLetterFrom(context, advisory);
      return ACK;
    } catch (error) {
      report(toError(error), delivery);
      return { kind: 'retry', delay: RETRY_DELAY };
    }
  };
  return {
    pattern: new SubjectPattern('>'),
    codec: undefined,
    concurrency: 4,
    prefetch: 0,
    steps: {},
    handle,
  };
}

async function deadLetterFrom(context: DeadLetterContext, advisory: Advisory): Promise<void> {
  const { stream, consumer, stream_seq: sequence, deliveries } = advisory;
  const original = await context.broker.read(stream, { seq: sequence });
  const ranOut = `The consumer's max_deliver ran out after ${deliveries} deliveries`;
  // A message that is newer than the advisory belongs to a recreated stream.
  if (!original || Math.floor(Number(original.storedAt) / NANOS_PER_MILLI) > Date.parse(advisory.timestamp)) {
    // The message may not be lost, as a late ack or termination removes it from a work queue. There is nothing to
    // store.
    const error = new Error(`${ranOut}, but the message has left ${stream} since, so it gets no dead letter.`);
    return context.notifier.report(error, { source: 'dead-letter', consumer, sequence });
  }
  const failed = { ...original, consumer, attempt: deliveries };
  const history = await context.attempts.read(failed);
  const error = history?.record.error
    ? reviveError(history.record.error)
    : new Error(`${ranOut}, and no worker reported an outcome`);
  const { verdict = 'max-deliveries', givenUp } = history?.record ?? {};
  await context.queue.add(failed, verdict, error, givenUp);
  if (history) await context.attempts.remove(history.revision);
}
