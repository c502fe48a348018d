import type { StoredMessage } from '../../broker/broker.js';
import type { Assembly } from '../../create-engine.js';
import { IndexView, type IndexedRows } from './index-view.js';
import { KeyIndex } from './key-index.js';
import { mayInspect } from './may-inspect.js';
import { removedEntries } from './removed-letters.js';
import { type BacklogRow, type LetterRow, type ParkedKey, RowMaker } from './rows.js';
import { type Goal, StreamIndex } from './stream-index.js';

/** The most memory for the rows of each of the three streams. It holds about 250,000 dead letters. */
export const MAX_INDEX_BYTES = 80 * 1024 * 1024;
/** The size of a row without its subject. */
const ROW_BYTES = 300;

type Coverage = Pick<IndexedRows, 'end' | 'unread' | 'overflow'>;

/**
 * Remembers what the filters need to know of each dead letter, so that a call reads only what has changed since the last
 * one. It can be a moment out of date, so read a dead letter again before you change it.
 */
export class LetterIndex {
  private readonly ordinary: StreamIndex<number, LetterRow>;
  private readonly backlog: StreamIndex<number, BacklogRow>;
  private readonly keys: KeyIndex<ParkedKey | undefined>;

  constructor(
    private readonly assembly: Assembly,
    maxBytes = MAX_INDEX_BYTES,
  ) {
    const { broker, clock } = assembly.context;
    const maker = new RowMaker(assembly);
    const indexOf = <Row extends LetterRow | BacklogRow>(
      stream: string,
      filter: string,
      rowOf: (message: StoredMessage) => Promise<Row>,
    ): StreamIndex<number, Row> =>
      new StreamIndex(broker, clock, {
        stream,
        filter,
        maxBytes,
        keyOf: ({ sequence }) => sequence,
        rowOf,
        bytesOf: ({ subject = '' }) => ROW_BYTES + 2 * subject.length,
        findRemoved: (state, rows) => removedEntries(broker, state, rows),
      });
    const { box } = assembly.deadLetters.queue.store;
    const { backlogs } = assembly.ordering.store;
    this.ordinary = indexOf(box.stream.name, box.subject('*.*'), (message) => maker.ordinary(message));
    this.backlog = indexOf(backlogs.stream.name, backlogs.subject('*.*.*'), (message) => maker.backlog(message));
    this.keys = new KeyIndex(assembly, maxBytes, (record) => maker.parkedKey(record));
  }

  /** Brings the index up to date, as far as the deadline allows. */
  async view(deadline: number, signal?: AbortSignal): Promise<IndexView> {
    const coverage = await this.update(deadline, signal);
    const parkedKey = (name: string): ParkedKey | undefined => this.keys.records.rows.get(name)?.summary;
    return new IndexView({ ordinary: this.ordinary.rows, backlog: this.backlog.rows, parkedKey, ...coverage });
  }

  /** Returns `undefined` if the NATS user lacks a permission that the index needs. */
  private async checkOrdinary(): Promise<Goal | undefined> {
    const { context, deadLetters } = this.assembly;
    const isAllowed = await mayInspect(context.broker, deadLetters.queue.store.box.stream.name);
    return isAllowed ? this.ordinary.check() : undefined;
  }

  /** Like `checkOrdinary`. An empty stream needs no permission, which an operator without ordered handlers lacks. */
  private async checkBacklog(): Promise<Goal | undefined> {
    const { backlogs, blockedKeys } = this.assembly.ordering.store;
    if (!this.backlog.state && !(await backlogs.next('>', 0))) return { pass: 0, upTo: 0 };
    const isAllowed = await mayInspect(this.assembly.context.broker, backlogs.stream.name, blockedKeys.stream);
    return isAllowed ? this.backlog.check() : undefined;
  }

  private async update(deadline: number, signal?: AbortSignal): Promise<Coverage> {
    const { ordinary, backlog, keys } = this;
    const [ordinaryGoal, backlogGoal] = await Promise.all([this.checkOrdinary(), this.checkBacklog()]);
    if (!ordinaryGoal) return { end: { isParked: false, entry: 0 }, unread: 0, overflow: 1 };
    const entries = backlog.state?.messages ?? 0;
    await ordinary.readUntil(ordinaryGoal, deadline, signal);
    let unread = ordinary.unread(ordinaryGoal);
    if (ordinary.covered < ordinaryGoal.upTo && (ordinary.isFull || unread > 0)) {
      const end = { isParked: false, entry: ordinary.covered };
      if (!ordinary.isFull) return { end, unread: unread + entries };
      return { end, unread, overflow: beyond(ordinary) + entries };
    }
    if (backlogGoal && entries === 0) return { unread };

    const start = { isParked: true, entry: 0 };
    const hasKeys = backlogGoal && (await keys.update(deadline, signal));
    if (!backlogGoal || keys.records.isFull) return { end: start, unread, overflow: Math.max(1, entries) };
    // While the records are only being read again, those that are known still hold.
    if (!hasKeys && keys.records.covered < (keys.records.state?.lastSequence ?? 0) && backlog.covered === 0) {
      return { end: start, unread: unread + entries };
    }
    await backlog.readUntil(backlogGoal, deadline, signal);
    unread += Math.max(backlog.unread(backlogGoal), Number(!hasKeys));
    const end = { isParked: true, entry: backlog.covered };
    if (backlog.isFull) return { end, unread, overflow: beyond(backlog) };
    return backlog.covered < backlogGoal.upTo && unread > 0 ? { end, unread } : { unread };
  }
}

function beyond({ state, rows }: Pick<StreamIndex<number, LetterRow | BacklogRow>, 'state' | 'rows'>): number {
  return Math.max(1, (state?.messages ?? 0) - rows.size);
}
