import type { Outcome } from '../../lib/core/delivery/delivery';
import type { Job, KeyQueuePolicy, KeyQueuePorts, BlockedKey } from '../../lib/features/ordering/keys/key-queue-ports';
import { KeyQueues } from '../../lib/features/ordering/keys/key-queues';
import { Simulation } from './simulation';

export interface Scenario {
  seed: number;
  policy: KeyQueuePolicy;
  /** Each comes `pause` milliseconds after the one before. */
  messages: { key: string; version?: number; pause: number }[];
  retryPercent: number;
  exhaustPercent: number;
  /** For each owner but the last: after how many steps of its port calls it ends, and how. */
  endings: { after: number; how: 'crash' | 'stop' }[];
}

export interface Happening {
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
  readonly lanes: KeyQueues<TestJob>;
  /** The deliveries that it has not settled, by sequence. */
  readonly held: Map<number, string>;
  /** The key of each port call that is under way. */
  readonly calls: string[];
  deliveredUpTo: number;
  isOver: boolean;
}

const never = new Promise<never>(() => {});

/** One partition with its durable state, its owners one after the other, and an operator who redrives what is parked. */
export class LaneWorld extends Simulation {
  readonly history: Happening[] = [];
  readonly problems = new Set<string>();
  readonly unacked = new Map<number, TestJob>();
  readonly marks = new Map<string, BlockedKey>();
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
      this.clock.after((time += pause), () => {
        const sequence = ++this.published;
        this.unacked.set(sequence, { key, sequence, order: version ?? sequence });
        void this.delay().then(() => this.deliver(sequence));
      });
    }
    await this.run(() => this.checkWindow());
    return this;
  }

  private note(what: Happening['what'], key?: string, order?: number) {
    this.history.push({ what, key, order, at: this.clock.now() });
  }

  private takeOver() {
    const lanes = new KeyQueues(
      this.ports(() => owner),
      (error) => this.problems.add(String(error)),
    );
    const owner: Owner = (this.owner = {
      lanes,
      held: new Map(),
      calls: [],
      deliveredUpTo: 0,
      isOver: false,
    });
    for (const [key, mark] of this.marks) lanes.restore(key, mark);
    this.deliver(this.published);
    lanes.resumeAll();
  }

  private deliver(upTo: number) {
    const { owner } = this;
    while (!owner.isOver && owner.deliveredUpTo < upTo) {
      const job = this.unacked.get(++owner.deliveredUpTo);
      if (!job) continue;
      this.note('arrived', job.key, job.order);
      owner.held.set(job.sequence, job.key);
      owner.lanes.add(job.key, { ...job });
    }
  }

  private async end(owner: Owner, how: 'crash' | 'stop') {
    owner.isOver = true;
    if (how === 'crash') this.note('crash');
    else {
      await owner.lanes.stop();
      if (owner.held.size > 0) this.problems.add('a stop neither settled nor handed back a job');
      if (owner.calls.length > 0) this.problems.add('a stop ended while a call was under way');
    }
    await this.sleep(this.below(50));
    this.takeOver();
  }

  private async redriveLater(key: string, reason: string) {
    await this.sleep(this.below(300));
    const parked = this.marks.get(key);
    if (parked?.state !== 'parked') return;
    const freed: BlockedKey = { ...parked, revision: ++this.revision, state: 'waiting', acceptsGap: reason === 'gap' };
    this.marks.set(key, freed);
    this.note('redriven', key);
    // Its owner looks for changed marks at every beat, but only while it knows of a parked key.
    while (this.marks.get(key) === freed) {
      await this.sleep(1 + this.below(30));
      const [{ lanes, isOver, calls }, mark] = [this.owner, this.marks.get(key)];
      if (isOver || !mark) return;
      if (lanes.hasParkedKeys) {
        lanes.update(key, mark);
        lanes.resumeAll();
      }
      if (!calls.includes(key)) return;
    }
  }

  /** A key with no call under way is waiting or parked. */
  private checkWindow() {
    const { held, calls, isOver } = this.owner;
    const keys = [...held.values()];
    for (const key of isOver ? [] : new Set(keys)) {
      const bound = this.marks.get(key)?.state === 'parked' ? 0 : this.scenario.policy.maxHeld;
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
        this.note('started', key, order);
        const outcome = await call(key, () => this.outcome());
        if (hasCrashed()) await never;
        this.note(outcome.kind === 'ack' ? 'done' : 'retried', key, order);
        return outcome;
      },
      ack: (job) =>
        call(job.key, () => {
          release(job);
          this.unacked.delete(job.sequence);
        }),
      handBack: release,
      deadLetter: ({ key, order }) => call(key, () => this.note('done', key, order)),
      report: () => {},
      reportGap: ({ message }) => void (hasCrashed() || this.note('gap', /key '(\w+)'/.exec(message)![1])),
      beganWaiting: () => {},
      horizon: async () => {
        const [{ calls }, last] = [owner(), this.published];
        const keys = [...new Set(this.scenario.messages.map(({ key }) => key))];
        // It is not told which key asks.
        calls.push(...keys);
        await step();
        for (const key of keys) calls.splice(calls.indexOf(key), 1);
        return () => owner().deliveredUpTo >= last;
      },
      store: {
        readPosition: (key) => call(key, () => this.positions.get(key)),
        writePosition: (key, next) => call(key, () => void this.positions.set(key, next)),
        mark: (key, parking) =>
          call(key, () => {
            const mark: BlockedKey = {
              revision: ++this.revision,
              state: parking ? 'parked' : 'waiting',
              next: parking?.next,
            };
            this.marks.set(key, mark);
            if (parking) this.note('parked', key, parking.order);
            if (parking) void this.redriveLater(key, parking.reason);
            return mark;
          }),
        unmark: (mark) => {
          const [key] = [...this.marks].find(([, { revision }]) => revision === mark.revision)!;
          return call(key, () => {
            if (stored(key, () => true)) this.problems.add(`${key} lost its mark while it had a backlog`);
            this.marks.delete(key);
          });
        },
        append: (key, job) =>
          call(key, () => {
            if (!this.marks.has(key)) this.problems.add(`${key} has a backlog with no mark`);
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
