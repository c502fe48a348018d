import type { Outcome } from '../../lib/core/delivery/delivery';
import type { Job, KeyQueuePolicy, KeyQueuePorts, BlockedKey } from '../../lib/features/ordering/keys/key-queue-ports';
import { KeyQueues } from '../../lib/features/ordering/keys/key-queues';
import { Simulation } from './simulation';

export interface Scenario {
  seed: number;
  policy: KeyQueuePolicy;
  /** Each message is published `pause` milliseconds after the one before. */
  messages: { key: string; version?: number; pause: number }[];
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
  deliveredUpTo: number;
  isOver: boolean;
}

const never = new Promise<never>(() => {});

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
  private revision = 0;
  private owners = 0;

  constructor(private readonly scenario: Scenario) {
    super(scenario.seed);
  }

  async play() {
    this.takeOver();
    let time = 0;
    for (const { key, version, pause } of this.scenario.messages) {
      time += pause;
      this.clock.after(time, () => {
        const sequence = ++this.published;
        this.unacked.set(sequence, { key, sequence, order: version ?? sequence });
        void this.delay().then(() => this.deliver(sequence));
      });
    }
    await this.run(() => this.checkWindow());
    return this;
  }

  private record(what: HistoryEntry['what'], key?: string, order?: number) {
    this.history.push({ what, key, order, at: this.clock.now() });
  }

  private takeOver() {
    const queues = new KeyQueues(
      this.ports(() => owner),
      (error) => this.problems.add(String(error)),
    );
    const owner: Owner = { queues, held: new Map(), calls: [], deliveredUpTo: 0, isOver: false };
    this.owner = owner;
    for (const [key, blockedKey] of this.blockedKeys) queues.restore(key, blockedKey);
    this.deliver(this.published);
    queues.resumeAll();
  }

  private deliver(upTo: number) {
    const { owner } = this;
    while (!owner.isOver && owner.deliveredUpTo < upTo) {
      const job = this.unacked.get(++owner.deliveredUpTo);
      if (!job) continue;
      this.record('arrived', job.key, job.order);
      owner.held.set(job.sequence, job.key);
      owner.queues.add(job.key, { ...job });
    }
  }

  private async end(owner: Owner, how: 'crash' | 'stop') {
    owner.isOver = true;
    if (how === 'crash') this.record('crash');
    else {
      await owner.queues.stop();
      if (owner.held.size > 0) this.problems.add('a stop neither settled nor handed back a job');
      if (owner.calls.length > 0) this.problems.add('a stop ended while a call was in progress');
    }
    await this.sleep(this.below(50));
    this.takeOver();
  }

  private async redriveLater(key: string, reason: string) {
    await this.sleep(this.below(300));
    const parked = this.blockedKeys.get(key);
    if (parked?.state !== 'parked') return;
    const freed: BlockedKey = { ...parked, revision: ++this.revision, state: 'waiting', acceptsGap: reason === 'gap' };
    this.blockedKeys.set(key, freed);
    this.record('redriven', key);
    // The owner rereads blocked keys at every heartbeat, but only while it knows of a parked key.
    while (this.blockedKeys.get(key) === freed) {
      await this.sleep(1 + this.below(30));
      const { queues, isOver, calls } = this.owner;
      const blockedKey = this.blockedKeys.get(key);
      if (isOver || !blockedKey) return;
      if (queues.hasParkedKeys) {
        queues.update(key, blockedKey);
        queues.resumeAll();
      }
      if (!calls.includes(key)) return;
    }
  }

  /** Checks the limit on held messages. A key with no call in progress is waiting or parked. */
  private checkWindow() {
    const { held, calls, isOver } = this.owner;
    const keys = [...held.values()];
    for (const key of isOver ? [] : new Set(keys)) {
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

  private ports(owner: () => Owner): KeyQueuePorts<TestJob> {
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
      onWaiting: () => {},
      catchUpCheck: async () => {
        const { calls } = owner();
        const last = this.published;
        const keys = [...new Set(this.scenario.messages.map(({ key }) => key))];
        // The port is not told which key calls it, so the call counts for every key.
        calls.push(...keys);
        await step();
        for (const key of keys) calls.splice(calls.indexOf(key), 1);
        return () => owner().deliveredUpTo >= last;
      },
      store: {
        readPosition: (key) => call(key, () => this.positions.get(key)),
        writePosition: (key, next) => call(key, () => void this.positions.set(key, next)),
        block: (key, parking) =>
          call(key, () => {
            const blockedKey: BlockedKey = {
              revision: ++this.revision,
              state: parking ? 'parked' : 'waiting',
              next: parking?.next,
            };
            this.blockedKeys.set(key, blockedKey);
            if (parking) this.record('parked', key, parking.order);
            if (parking) void this.redriveLater(key, parking.reason);
            return blockedKey;
          }),
        unblock: (blockedKey) => {
          const [key] = [...this.blockedKeys].find(([, { revision }]) => revision === blockedKey.revision)!;
          return call(key, () => {
            if (stored(key, () => true)) this.problems.add(`${key} was unblocked while it had a backlog`);
            this.blockedKeys.delete(key);
          });
        },
        append: (key, job) =>
          call(key, () => {
            if (!this.blockedKeys.has(key)) this.problems.add(`${key} has a backlog but is not blocked`);
            const isSame = ({ order }: TestJob) => order === job.order;
            if (!stored(key, isSame)) this.backlog.push({ ...job, entry: ++this.revision });
            return stored(key, isSame)!.entry!;
          }),
        after: (key, entry) => call(key, () => stored(key, (job) => job.entry! > entry)),
        find: (key, order) => call(key, () => stored(key, (job) => job.order === order)),
        remove: ({ key, entry }) =>
          call(key, () => void (this.backlog = this.backlog.filter((job) => job.entry !== entry))),
      },
    };
  }
}
