import type { Assembly } from '../../create-engine.js';
import { BLOCKED_KEY } from '../../features/ordering/keys/order-records.js';
import type { BlockedKeyRecord } from '../../features/ordering/keys/order-store.js';
import { parse } from '../../util/shape.js';
import { StreamIndex } from './stream-index.js';

const KEY_BYTES = 400;
const LARGEST_RECORD = 32 * 1024;
/** Up to this many records are read again as soon as one is missing. */
const FEW_RECORDS = 1000;
/** More records are read again at most this often. */
const RECHECK_TIME = 60_000;

/** What is kept of a blocked key's record. `summary` is missing if the record was deleted. */
interface KeyRow<Summary> {
  readonly entry: number;
  readonly summary: Summary | undefined;
}

/**
 * Follows the records of blocked keys, by their names. A removed record can stay for a minute. That is harmless, because a
 * worker removes a record only when the key's backlog is empty.
 */
export class KeyIndex<Summary> {
  readonly records: StreamIndex<string, KeyRow<Summary>>;
  private lastPassAt = -Infinity;
  /** The version of the rows and the size of the bucket when no record was missing. */
  private confirmed = '';

  constructor(
    private readonly assembly: Assembly,
    maxBytes: number,
    summarize: (record: BlockedKeyRecord) => Summary,
  ) {
    const { broker, clock } = assembly.context;
    const { blockedKeys } = assembly.ordering.store;
    const nameOf = ({ subject }: { subject: string }): string => subject.slice(blockedKeys.subject('').length);
    this.records = new StreamIndex(broker, clock, {
      stream: blockedKeys.stream,
      filter: blockedKeys.subject('mark.>'),
      largest: LARGEST_RECORD,
      maxBytes,
      keyOf: nameOf,
      async rowOf(message) {
        // The bucket's own read recovers a corrupt record, and reports it.
        const record =
          parse<BlockedKeyRecord>(Buffer.from(message.data).toString(), BLOCKED_KEY.shape) ??
          (await blockedKeys.get(nameOf(message)))?.value;
        return { entry: message.sequence, summary: record && summarize(record) };
      },
      bytesOf: () => KEY_BYTES,
      // Each write to the bucket removes an older message, so its gaps are too many to list.
      findRemoved: ({ firstSequence }, rows) =>
        Promise.resolve([...rows].flatMap(([name, { entry }]) => (entry < firstSequence ? [name] : []))),
    });
  }

  /** Returns false if the deadline came first. */
  async update(deadline: number, signal?: AbortSignal): Promise<boolean> {
    const { records } = this;
    const { broker, clock } = this.assembly.context;
    if (!(await records.readUntil(await records.check(), deadline, signal))) return false;
    const mark = `${records.version} ${records.state?.messages}`;
    if (records.rows.size === 0 || mark === this.confirmed) return true;
    if (records.rows.size > FEW_RECORDS && clock.now() < this.lastPassAt + RECHECK_TIME) return true;
    this.lastPassAt = clock.now();
    const { blockedKeys } = this.assembly.ordering.store;
    if ((await broker.countSubjects(blockedKeys.stream, blockedKeys.subject('mark.>'))) >= records.rows.size) {
      this.confirmed = mark;
      return true;
    }
    records.distrust();
    return records.readUntil(await records.check(), deadline, signal);
  }
}
