import type { Outcome } from '../../lib/core/delivery/delivery';
import { HeldBytes } from '../../lib/features/ordering/keys/held-bytes';
import type {
  BlockedKey,
  GivesUp,
  Job,
  KeyLimits,
  KeyQueuePolicy,
  KeyQueuePorts,
} from '../../lib/features/ordering/keys/key-queue-ports';
import { KeyQueues } from '../../lib/features/ordering/keys/key-queues';
import { FairLimit } from '../../lib/util/fair-limit';
import { ReadGate } from '../../lib/util/read-gate';
import { Simulation } from './simulation';

export interface Scenario {
  seed: number;
  policy: KeyQueuePolicy;
  /** How many keys of each kind, held messages and read entries fit in memory. */
  room: { keys: number; held: number; reads: number };
  /** Each message is published `pause` milliseconds after the one before. */
  messages: { key: string; version?: number; pause: number }[];
  /** How often the server has no room when a write begins. The write then waits, until it gives up or finds room. */
  fullPercent: number;
  retryPercent: number;
  exhaustPercent: number;
  /** How each owner but the last one ends, and after how many steps of its port calls. */
  endings: { after: number; how: 'crash' | 'stop' }[];
}

export interface HistoryEntry {
  what: 'arrived' | 'started' | 'retried' | 'done' | 'parked' | 'gap' | 'redriven' | 'crash';
  key?: string;
  order?: number;
  at: number;
}

interface TestJob extends Job {
  readonly key: string;
  readonly sequence: number;
}

interface Owner {
  readonly queues: KeyQueues<TestJob>;
  /** The key of each delivery that this owner has not settled, by sequence. */
  readonly held: Map<number, string>;
  /** The key of each port call that is in progress. */
  readonly calls: string[];
  readonly limits: KeyLimits;
  /** The records that this owner has read. */
  readonly seen: Set<BlockedKey>;
  deliveredUpTo: number;
  /** The server has messages for this owner up to this sequence. */
  dueUpTo: number;
  isPulling: boolean;
  isOver: boolean;
}

const MESSAGE_SIZE = 100_000;
const RECORDS_PER_READ = 2;
const never = new Promise<never>(() => {});

/** Returns true if the owner still has a part of any limit. */
export function limitsInUse({ limits }: Owner) {
  return Object.values(limits.keys).some((share) => share.used() !== 0) || limits.reads.used !== 0;
}

/** Simulates one partition: its durable state, a series of owners, and an operator who redrives parked keys. */
export class PartitionSimulation extends Simulation {
  readonly history: HistoryEntry[] = [];
  readonly problems = new Set<string>();
  readonly unacked = new Map<number, TestJob>();
  readonly blockedKeys = new Map<string, BlockedKey>();
  backlog: TestJob[] = [];
  owner!: Owner;
  private readonly positions = new Map<string, number>();
  private published = 0;
  private deliveredUpTo = 0;
  private revision = 0;
  private owners = 0;

  constructor(private readonly scenario: Scenario) {
    super(scenario.seed);
  }

  async play() {
    void this.takeOver();
    let time = 0;
    for (const { key, version, pause } of this.scenario.messages) {
      time += pause;
      this.clock.after(time, () => {
        const sequence = ++this.published;
        this.unacked.set(sequence, { key, sequence, order: version ?? sequence, size: MESSAGE_SIZE });
        void this.delay().then(() => this.deliver(sequence));
      });
    }
    await this.run(() => this.checkWindow());
    return this;
  }

  private record(what: HistoryEntry['what'], key?: string, order?: number) {
    this.history.push({ what, key, order, at: this.clock.now() });
  }

  private async takeOver() {
    const { room } = this.scenario;
    const share = () => new FairLimit(room.keys).join();
    const limits: KeyLimits = {
      keys: { retry: share(), gap: share(), parked: share() },
      held: new HeldBytes(),
      maxHeldBytes: room.held * MESSAGE_SIZE,
      reads: new ReadGate(() => MESSAGE_SIZE, new FairLimit(room.reads * MESSAGE_SIZE)),
    };
    const queues = new KeyQueues(
      this.ports(() => owner, limits),
      (error) => this.problems.add(String(error)),
    );
    const progress = { deliveredUpTo: 0, dueUpTo: this.published, isPulling: false, isOver: false };
    const owner: Owner = { queues, limits, held: new Map(), calls: [], seen: new Set(), ...progress };
    this.owner = owner;
    await queues.open();
    // What the earlier owners left unsettled comes first, and slowly, as when it is read from the stream again.
    while (!owner.isOver && owner.deliveredUpTo < this.deliveredUpTo) {
      if (this.deliverNext(owner)) await this.delay();
    }
    if (owner.isOver) return;
    queues.resume();
    owner.isPulling = true;
    this.deliver(0);
  }

  private deliver(upTo: number) {
    const { owner } = this;
    owner.dueUpTo = Math.max(owner.dueUpTo, upTo);
    while (owner.isPulling && !owner.isOver && owner.deliveredUpTo < owner.dueUpTo && !owner.queues.isFull()) {
      this.deliverNext(owner);
    }
  }

  private deliverNext(owner: Owner) {
    const job = this.unacked.get(++owner.deliveredUpTo);
    this.deliveredUpTo = Math.max(this.deliveredUpTo, owner.deliveredUpTo);
    if (!job) return false;
    this.record('arrived', job.key, job.order);
    owner.held.set(job.sequence, job.key);
    owner.queues.add(job.key, { ...job });
    return true;
  }

  private async end(owner: Owner, how: 'crash' | 'stop') {
    owner.isOver = true;
    if (how === 'crash') this.record('crash');
    else {
      await owner.queues.stop();
      if (owner.held.size > 0) this.problems.add('a stop neither settled nor handed back a job');
      if (limitsInUse(owner)) this.problems.add('a stop did not give back its room');
      if (owner.calls.length > 0) this.problems.add('a stop ended while a call was in progress');
    }
    await this.sleep(this.below(50));
    await this.takeOver();
  }

  private async redriveLater(key: string, reason: string) {
    await this.sleep(this.below(300));
    const parked = this.blockedKeys.get(key);
    if (parked?.state !== 'parked') return;
    const freed: BlockedKey = { ...parked, revision: ++this.revision, state: 'waiting', acceptsGap: reason === 'gap' };
    this.blockedKeys.set(key, freed);
    this.record('redriven', key);
    // The owner looks for freed keys at every heartbeat.
    while (this.blockedKeys.get(key) === freed && !this.owner.seen.has(freed)) {
      await this.sleep(1 + this.below(300));
      if (!this.owner.isOver) this.owner.queues.check();
    }
  }

  /** Checks the limits on held messages. A key with no call in progress is waiting or parked. */
  private checkWindow() {
    const { held, calls, isOver, queues, limits } = this.owner;
    const keys = [...held.values()];
    if (!isOver && queues.heldByWaiting > this.scenario.room.held)
      this.problems.add('waiting keys hold too many bytes');
    if (!isOver && !queues.isWorking && queues.size > 3 * this.scenario.room.keys) {
      this.problems.add('too many keys are in memory');
    }
    // A key may also be waiting for its turn to read.
    const isReadingFull = limits.reads.used >= this.scenario.room.reads * MESSAGE_SIZE;
    for (const key of isOver || isReadingFull ? [] : new Set(keys)) {
      const bound = this.blockedKeys.get(key)?.state === 'parked' ? 0 : this.scenario.policy.maxHeld;
      if (!calls.includes(key) && keys.filter((each) => each === key).length > bound)
        this.problems.add(`${key} holds more than ${bound} while it waits`);
    }
  }

  private outcome(): Outcome {
    const { retryPercent, exhaustPercent } = this.scenario;
    const error = new Error('failed');
    if (this.chance(retryPercent)) return { kind: 'retry', delay: [0, 5, 200, 100_000][this.below(4)]!, error };
    return this.chance(exhaustPercent) ? { kind: 'terminate', reason: 'exhausted', error } : { kind: 'ack' };
  }

  private ports(owner: () => Owner, limits: KeyLimits): KeyQueuePorts<TestJob> {
    const ending = this.scenario.endings[this.owners++];
    let steps = 0;
    const hasCrashed = () => ending?.how === 'crash' && owner().isOver;
    const step = async () => {
      await this.delay();
      if (steps++ === ending?.after) void this.end(owner(), ending.how);
      if (hasCrashed()) await never;
    };
    /** A crash can come before the effect, or between the effect and the reply. */
    const call = async <T>(key: string, effect: () => T) => {
      const { calls } = owner();
      calls.push(key);
      await step();
      if (hasCrashed()) await never;
      const result = effect();
      await step();
      calls.splice(calls.indexOf(key), 1);
      return result;
    };
    const callIfRoom = async <T>(key: string, givesUp: GivesUp, effect: () => T) => {
      const { calls } = owner();
      const isFull = this.chance(this.scenario.fullPercent);
      let gaveUp = false;
      calls.push(key);
      for (let tries = isFull ? 5 : 0; tries > 0 && !gaveUp; tries--) {
        await this.sleep(this.below(10));
        await step();
        gaveUp = givesUp();
      }
      calls.splice(calls.indexOf(key), 1);
      return gaveUp ? undefined : call(key, effect);
    };
    /** A read for the whole partition, which a stop does not wait for. */
    const read = async <T>(effect: () => T) => {
      await step();
      const result = effect();
      await step();
      return result;
    };
    const write = (key: string, fields: Omit<BlockedKey, 'revision'>) => {
      const blockedKey = { revision: ++this.revision, ...fields };
      this.blockedKeys.set(key, blockedKey);
      return blockedKey;
    };
    const stored = (key: string, matches: (job: TestJob) => boolean) => {
      const job = this.backlog.find((each) => each.key === key && matches(each));
      return job && { ...job };
    };
    const release = ({ sequence }: TestJob) => {
      if (!owner().held.delete(sequence)) this.problems.add('a job was settled twice');
    };

    return {
      clock: this.clock,
      policy: this.scenario.policy,
      limits,
      forgetAttempt: () => {},
      attempt: async (key, { order }) => {
        if (hasCrashed()) await never;
        this.record('started', key, order);
        const outcome = await call(key, () => this.outcome());
        if (hasCrashed()) await never;
        this.record(outcome.kind === 'ack' ? 'done' : 'retried', key, order);
        return outcome;
      },
      ack: (job) =>
        call(job.key, () => {
          release(job);
          this.unacked.delete(job.sequence);
        }),
      handBack: release,
      deadLetter: ({ key, order }) => call(key, () => this.record('done', key, order)),
      report: () => {},
      reportGap: ({ message }) => void (hasCrashed() || this.record('gap', /key '(\w+)'/.exec(message)![1])),
      mayPull: () => void Promise.resolve().then(() => this.deliver(0)),
      lastSequence: () => read(() => this.published),
      admittedUpTo: () => owner().deliveredUpTo,
      store: {
        readPosition: (key) => call(key, () => ({ next: this.positions.get(key), revision: 0 })),
        writePosition: (key, next) => call(key, () => (this.positions.set(key, next), 0)),
        readBlockedKey: (key) => call(key, () => this.blockedKeys.get(key)),
        blockedKeysAfter: (after) =>
          read(() => {
            const later = [...this.blockedKeys].filter(([, { revision }]) => revision > after);
            const found = later.sort(([, a], [, b]) => a.revision - b.revision).slice(0, RECORDS_PER_READ);
            for (const [, blockedKey] of found) owner().seen.add(blockedKey);
            return { found, hasMore: found.length === RECORDS_PER_READ };
          }),
        block: (key, waiting, givesUp) => callIfRoom(key, givesUp, () => write(key, { state: 'waiting', ...waiting })),
        park: (key, { order, next, reason }, _, givesUp) =>
          callIfRoom(key, givesUp, () => {
            this.record('parked', key, order);
            void this.redriveLater(key, reason);
            return write(key, { state: 'parked', next });
          }),
        unblock: (blockedKey) => {
          const [key] = [...this.blockedKeys].find(([, { revision }]) => revision === blockedKey.revision)!;
          return call(key, () => {
            if (stored(key, () => true)) this.problems.add(`${key} was unblocked while it had a backlog`);
            this.blockedKeys.delete(key);
          });
        },
        append: async (key, job, givesUp) => {
          const isSame = ({ order }: TestJob) => order === job.order;
          await callIfRoom(key, givesUp, () => {
            if (!this.blockedKeys.has(key)) this.problems.add(`${key} has a backlog but is not blocked`);
            if (!stored(key, isSame)) this.backlog.push({ ...job, entry: ++this.revision });
          });
          return stored(key, isSame)?.entry;
        },
        after: (key, entry) => call(key, () => stored(key, (job) => job.entry! > entry)),
        lastEntry: (key) => call(key, () => this.backlog.filter((job) => job.key === key).at(-1)?.entry ?? 0),
        find: (key, order) => call(key, () => stored(key, (job) => job.order === order)),
        remove: ({ key, entry }) =>
          call(key, () => void (this.backlog = this.backlog.filter((job) => job.entry !== entry))),
      },
    };
  }
}
