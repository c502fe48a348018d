import { ApiCode, type ConsumerState, type MessageHead, type MessageQuery, unless } from '../../broker/broker.js';
import type { AttemptRecord, StoredAttempts } from '../../core/retries/attempt-store.js';
import type { Located } from '../../core/runtime/consumer-kind.js';
import { EPOCH_RECORD } from '../../core/storage/control-records.js';
import { controlKey } from '../../core/storage/control-store.js';
import { storedAtOf } from '../../core/topology/stream-time.js';
import type { Assembly } from '../../create-engine.js';
import { headOf, keyOf } from '../../features/dead-letters/letter-format.js';

/** How much the clocks of a cluster's servers may differ, when times from two streams are compared. */
const CLOCK_SLACK = 1000;

/** Where a retry waits: in a consumer on the server, under that sequence, or inside the owner of its partition. */
export type Holder = { readonly consumer: ConsumerState; readonly sequence: number } | 'worker';

/** Returns when the record's wait ends, by the server's clock, or `undefined` if its message has come back since. */
export function waitEndsAt({ record, writtenAt }: StoredAttempts): number | undefined {
  const { retry, failures, handBacks, crashes } = record;
  if (!retry || retry.delay <= 0 || crashes > 0) return undefined;
  const isCurrent = (retry.failures ?? failures) === failures && (retry.handBacks ?? handBacks) === handBacks;
  return isCurrent ? writtenAt + retry.delay : undefined;
}

/** Returns when a wait that is over has ended, or `undefined` if an earlier release wrote the record. */
export function waitEndedAt(record: AttemptRecord, atTheLatest = Infinity): number | undefined {
  return isOfEarlierRelease(record) ? undefined : Math.min(record.retry!.at, atTheLatest);
}

/** Returns true if the last failure was recorded by a release that notes no wait on the server. */
export function isOfEarlierRelease({ retry, failures }: AttemptRecord): boolean {
  return retry?.failures !== failures;
}

/**
 * Finds where one handler's retries wait. An attempt record is no proof of a retry: it stays behind if a worker dies
 * just after the ack, or if the message is purged or its consumer is reset.
 */
export class RetryFinder {
  private redriving: Promise<ConsumerState | undefined> | undefined;
  private resetAt: Promise<number> | undefined;
  private oldestUnsettledAt: Promise<number> | undefined;

  constructor(
    private readonly assembly: Assembly,
    readonly handler: Located,
  ) {}

  /** The server's time when the handler was located. */
  get now(): number {
    return this.handler.states[0]!.now;
  }

  /** Returns `undefined` if the message will not run again, as far as the server can tell. */
  async find(stored: StoredAttempts): Promise<{ holder: Holder; original?: MessageHead } | undefined> {
    const { record, position, writtenAt } = stored;
    if (record.verdict || !record.error) return undefined;
    if (position.generation) return this.findRedriven(stored);
    if (this.handler.kind.isPartitioned) return (await this.isInPartition(stored)) ? { holder: 'worker' } : undefined;
    const consumer = this.handler.states[0]!;
    const { sequence } = position;
    // After a reset, or in a new consumer, the message starts again as a first delivery, which reads no record.
    if (!mayBeUnsettled(consumer, sequence, writtenAt) || writtenAt < (await this.lastResetAt())) return undefined;
    const original = await this.readOriginal(stored);
    return original?.storedAt === position.storedAt ? { holder: { consumer, sequence }, original } : undefined;
  }

  /** Returns `undefined` if the user's stream no longer has the message. */
  async readOriginal({ position }: StoredAttempts): Promise<MessageHead | undefined> {
    const head = await this.readHead(position.stream, { seq: position.sequence });
    // The position has the time of the message or of its copy. A later message is one of a recreated stream.
    return head && storedAtOf(head) <= storedAtOf(position) + CLOCK_SLACK ? head : undefined;
  }

  private async findRedriven({ position, writtenAt }: StoredAttempts): Promise<{ holder: Holder } | undefined> {
    const { redrives } = this.assembly.deadLetters;
    const consumer = await (this.redriving ??= redrives.consumerOf(position.consumer));
    const subject = redrives.box.subject(`${position.consumer}.${keyOf(headOf(position))}`);
    const entry = consumer && (await this.readHead(consumer.stream, { last_by_subj: subject }));
    if (!entry || !mayBeUnsettled(consumer, entry.sequence, writtenAt)) return undefined;
    return { holder: { consumer, sequence: entry.sequence } };
  }

  /** Returns true if the message may be unsettled in its partition, or in its key's backlog. */
  private async isInPartition({ position, record }: StoredAttempts): Promise<boolean> {
    if (storedAtOf(position) >= (await (this.oldestUnsettledAt ??= this.readOldestUnsettled()))) return true;
    const { backlogs } = this.assembly.ordering.store;
    const key = /^\w+$/.test(record.retry?.key ?? '') ? record.retry!.key! : '*';
    const subject = backlogs.subject(`${position.consumer}.${key}.*`);
    return (await this.readHead(backlogs.stream.name, { last_by_subj: subject })) !== undefined;
  }

  /** Returns a time before which no unsettled message of the partitions was stored. */
  private async readOldestUnsettled(): Promise<number> {
    let oldest = Infinity;
    for (const { stream, config, settledUpTo, unsettled } of this.handler.states) {
      if (unsettled === 0) continue;
      const head = await this.readHead(stream, { next_by_subj: config.filter_subject ?? '>', seq: settledUpTo + 1 });
      // A worker goes on with a message that it holds, even if the stream has dropped it.
      oldest = Math.min(oldest, head ? storedAtOf(head) : 0);
    }
    return oldest;
  }

  private lastResetAt(): Promise<number> {
    return (this.resetAt ??= this.assembly.control
      .records(EPOCH_RECORD)
      .get(controlKey('epoch', this.handler.consumer))
      .then((entry) => entry?.writtenAt ?? 0));
  }

  private readHead(stream: string, query: MessageQuery): Promise<MessageHead | undefined> {
    const { broker } = this.assembly.context;
    return unless([ApiCode.streamNotFound], broker.readHead(stream, query, broker.maxPayload));
  }
}

/** The server tells only between which sequences a consumer's unsettled messages lie. */
function mayBeUnsettled(consumer: ConsumerState, sequence: number, since: number): boolean {
  const { unsettled, settledUpTo, deliveredUpTo, created } = consumer;
  return unsettled > 0 && sequence > settledUpTo && sequence <= deliveredUpTo && Date.parse(created) <= since;
}
