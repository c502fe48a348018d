import { ApiCode, BrokerError, failedWith, unless } from '../../broker/broker.js';
import { JetStreamAdminError } from '../../core/errors.js';
import { hurried, type StoredAttempts, wasJustHurried } from '../../core/retries/attempt-store.js';
import { ANSWER_WAIT } from '../../core/retries/retry-requests.js';
import type { ConsumerRecord } from '../../core/storage/control-store.js';
import type { Assembly } from '../../create-engine.js';
import { formatDuration } from '../../util/duration.js';
import { type Holder, isOfEarlierRelease, RetryFinder, waitEndsAt } from './finder.js';

/** Returns the server's present time. */
type Now = () => number;

/** @internal Ends the wait of a message's retry, wherever it waits. Returns false if it is not waiting. */
export async function retryNow(assembly: Assembly, consumer: string, sequence: number): Promise<boolean> {
  const { context, directory } = assembly;
  const record = await directory.recordOf(consumer);
  if (record.kind === 'broadcast') {
    throw new JetStreamAdminError(
      'unsupported',
      `${consumer} is a \`broadcast\`. Each instance keeps its retries in its own memory, so they cannot be run early.`,
    );
  }
  // The records are read first, so that the consumer's state includes their deliveries.
  const records = (await unless([ApiCode.streamNotFound], recordsOf(assembly, record, sequence))) ?? [];
  const askedAt = context.clock.now();
  const finder = new RetryFinder(assembly, await directory.findOperable(consumer));
  // Only the server's clock decides. The time since the question makes this estimate late rather than early.
  const now: Now = () => finder.now + context.clock.now() - askedAt;
  for (const stored of records) {
    const { holder } = (await finder.find(stored)) ?? {};
    if (!holder) continue;
    if (holder !== 'worker' && isOfEarlierRelease(stored.record)) {
      throw new JetStreamAdminError(
        'unsupported',
        `Message ${sequence} failed in an earlier release, which does not record whether it waits or runs.`,
      );
    }
    const endsAt = waitEndsAt(stored) ?? 0;
    if (endsAt <= now() || wasJustHurried(stored.record, now(), context.timings.retryMargin)) continue;
    if (holder === 'worker') return endInWorker(assembly, stored, () => endsAt > now());
    return endOnServer(assembly, stored, holder, now);
  }
  return record.kind === 'staged' && endInTable(assembly, consumer, sequence);
}

/** A message has several records if it was redriven while it is retried after a reset, or if one was left behind. */
async function recordsOf({ attempts }: Assembly, handler: ConsumerRecord, sequence: number): Promise<StoredAttempts[]> {
  const records: StoredAttempts[] = [];
  for await (const { found } of attempts.scan([handler], { sequence })) if (found) records.unshift(found);
  return records;
}

/**
 * Sends a nak, which would also redeliver a running message. So only the operator who changes the record sends one, and
 * only if the retry is not about to fall due. A worker changes the record before it runs a message that came early.
 */
async function endOnServer(
  { attempts, context: { broker, timings } }: Assembly,
  stored: StoredAttempts,
  { consumer, sequence }: Exclude<Holder, 'worker'>,
  now: Now,
): Promise<boolean> {
  const { position, record, writtenAt } = stored;
  const endsAt = waitEndsAt(stored)!;
  const isAboutDue = (): boolean => endsAt - now() <= timings.retryMargin;
  if (isAboutDue()) return true;
  const acks = `$JS.ACK.${consumer.stream}.${consumer.name}`;
  if (!(await broker.mayPublish(`${acks}.0.0.0.0.0`))) {
    throw new BrokerError('denied', `the NATS user lacks the permission to publish to ${acks}.>`);
  }
  // The worker sends its own nak just after it has written the record, and that nak would start the wait again.
  const tooYoungBy = writtenAt + timings.retryMargin / 8 - now();
  if (tooYoungBy > 0) await timings.pause(Math.min(tooYoungBy, timings.retryMargin));
  if (isAboutDue()) return true;
  const revision = await attempts.replace(position, hurried(record, now()), stored.revision);
  if (revision === undefined) return false;
  if (isAboutDue()) return true;
  try {
    await broker.redeliver(consumer, sequence);
    return true;
  } catch (error) {
    if (!failedWith(error, 'no-responders', 'denied')) throw mayNotHaveArrived(error, endsAt);
    // The nak has certainly not arrived, so the rest of the wait is recorded again for the next request.
    const retry = { ...record.retry!, delay: Math.max(0, Math.floor(endsAt - now())) };
    await attempts.replace(position, { ...record, retry }, revision);
    throw error;
  }
}

function mayNotHaveArrived(error: unknown, endsAt: number): unknown {
  if (!(error instanceof BrokerError)) return error;
  const due = new Date(endsAt).toISOString();
  return new BrokerError(error.failure, `${error.message}. The retry has started, or else it starts at ${due}`);
}

async function endInWorker(
  { attempts, workers }: Assembly,
  { position, revision }: StoredAttempts,
  isBeforeDue: () => boolean,
): Promise<boolean> {
  const { stream, consumer, sequence, storedAt } = position;
  // Another operator may be first, or the retry may fall due.
  const isWaiting = async (): Promise<boolean> => isBeforeDue() && (await attempts.revisionOf(position)) === revision;
  const target = { consumer, sequence, attempts: { stream, storedAt, revision } };
  if (await workers.retryRequests.ask(target, isWaiting)) return true;
  if (!(await isWaiting())) return false;
  const ifFull = " It also happens to a key that has left memory, at the handler's limit on waiting keys.";
  throw noWorker(consumer, 'the worker that owns its partition', ifFull);
}

async function endInTable({ database, workers }: Assembly, consumer: string, sequence: number): Promise<boolean> {
  const hasEnded = await (database?.retryNow(consumer, sequence) ?? workers.retryRequests.ask({ consumer, sequence }));
  if (hasEnded === undefined) throw noWorker(consumer, 'a process with the database');
  return hasEnded;
}

function noWorker(consumer: string, who: string, otherCause = ''): JetStreamAdminError {
  return new JetStreamAdminError(
    'unsupported',
    `Only ${who} can run a retry of ${consumer}, and no worker answered within ${formatDuration(ANSWER_WAIT)}. ` +
      `Nothing was changed. This happens if the service is stopped, or runs an earlier release.${otherCause}`,
  );
}
