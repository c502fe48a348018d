import {
  type Broker,
  BrokerError,
  failedWith,
  type IsNeeded,
  type StreamConfig,
  type StreamState,
} from '../../broker/broker.js';
import { filtersOf } from '../../core/topology/consumers.js';
import { TTL_DISABLED } from '../../broker/timing-headers.js';
import { carrierFilter, carrierSubject } from '../../core/topology/names.js';
import { isAtLeast } from '../../core/topology/server-version.js';
import type { Clock } from '../../util/clock.js';
import { formatDuration, NANOS_PER_MILLI } from '../../util/duration.js';
import { messageOf } from '../../util/error-text.js';
import { covers, overlaps } from '../../util/subject.js';
import type { Timing } from './timing.js';
import { TTL_SINCE, TtlSupport } from './ttl-support.js';

const CHECK_LIFETIME = 5000;
const MAX_STREAMS = 100;

type Need = 'delay' | 'ttl';

const FIRST_VERSION: Record<Need, string> = { delay: '2.12', ttl: TTL_SINCE };

interface Timed {
  readonly subject: string;
  readonly id: string;
  readonly timing?: Timing | undefined;
}

/**
 * Finds the subject for a message with `delay` or `ttl`. It checks the stream first, because a server acks many such
 * messages that it will never deliver or never expire.
 */
export class Schedules {
  /** The streams that passed the check. A failure is not cached, so that a fixed stream works at once. */
  private readonly checked: Record<Need, Map<string, { config: StreamConfig; until: number }>> = {
    delay: new Map(),
    ttl: new Map(),
  };
  private reading: Promise<unknown> | undefined;
  private readonly ttl: TtlSupport;

  constructor(
    private readonly broker: Broker,
    private readonly clock: Clock,
    /** Returns the wall-clock time, by which the server decides what is due. */
    readonly now: () => number,
  ) {
    this.ttl = new TtlSupport(broker, clock);
  }

  /**
   * Checks a message whose stream cannot be looked up now. It sends no request.
   *
   * @throws BrokerError if the server is likely to be too old.
   */
  checkServer({ timing }: Timed): void {
    if (timing) refuseOld(timing.dueAt === undefined ? 'ttl' : 'delay', this.broker.likelyVersion);
  }

  /** Returns true if the message has only a `ttl`, and `checkTtl` has yet to pass its stream. */
  needsTtlCheck({ subject, timing }: Timed): boolean {
    return timing !== undefined && timing.dueAt === undefined && !this.ttl.isKnownToWork(subject);
  }

  /** @throws BrokerError if the server that holds the subject's stream would ignore `ttl`. */
  async checkTtl(subject: string, timeout: number): Promise<void> {
    refuseOld('ttl', await this.ttl.versionFor(subject, timeout));
  }

  /**
   * Returns the subject to publish on: the carrier subject for a delayed message, or else the message's own. It rejects
   * with the broker's errors.
   */
  async subjectFor(message: Timed): Promise<string> {
    const { subject, id, timing } = message;
    if (timing?.dueAt === undefined) return subject;
    const config = await this.streamOf(subject, 'delay');
    const maxAge = config.max_age / NANOS_PER_MILLI;
    if (maxAge > 0 && timing.dueAt - this.now() + 1000 > maxAge) {
      refuse(
        `stream ${config.name} has a \`max_age\` of ${formatDuration(maxAge)}, and would drop the message before its \`delay\` ` +
          'is over. Raise `max_age` or shorten the delay',
      );
    }
    if (timing.expires && !config.allow_msg_ttl) refuse(lacksTtl(config.name));
    return carrierSubject(config.name, subject, id);
  }

  /** Checks a message for the outbox, where the server's own refusal would come only after the commit. */
  async check(message: Timed): Promise<void> {
    try {
      await (message.timing?.dueAt === undefined ? this.streamOf(message.subject, 'ttl') : this.subjectFor(message));
    } catch (error) {
      if (!failedWith(error, 'refused')) this.checkServer(message);
      throw error;
    }
  }

  private async streamOf(subject: string, need: Need): Promise<StreamConfig> {
    // A burst of publishes shares one read. Only the caller that started the read reports its failure.
    if (this.reading && !this.known(subject, need)) await Promise.allSettled([this.reading]);
    const known = this.known(subject, need);
    if (known) return known;
    const reading = this.readAndCheck(subject, need).finally(() => (this.reading = undefined));
    this.reading = reading;
    return reading;
  }

  private known(subject: string, need: Need): StreamConfig | undefined {
    for (const { config, until } of this.checked[need].values()) {
      if (this.clock.now() < until && config.subjects.some((filter) => covers(filter, subject))) return config;
    }
    return undefined;
  }

  private async readAndCheck(subject: string, need: Need): Promise<StreamConfig> {
    const { config, serverVersion } = await this.read(subject);
    refuseOld(need, serverVersion);
    if (need === 'ttl' && !config.allow_msg_ttl) refuse(lacksTtl(config.name));
    const problem = need === 'delay' && (scheduleProblem(config) ?? (await this.consumerProblem(config)));
    if (problem) refuse(problem);
    const checked = this.checked[need];
    if (checked.size >= MAX_STREAMS) checked.clear();
    checked.set(config.name, { config, until: this.clock.now() + CHECK_LIFETIME });
    return config;
  }

  private async read(subject: string): Promise<StreamState> {
    const [name] = await this.broker.streamsFor(subject);
    const stream = name === undefined ? undefined : await this.broker.stream(name);
    if (!stream) throw new BrokerError('no-responders', `no stream holds ${subject}`);
    return stream;
  }

  private async consumerProblem({ name, retention }: StreamConfig): Promise<string | undefined> {
    if (retention !== 'workqueue') return undefined;
    const mayOverlap: IsNeeded = ({ config }) =>
      !config || filtersOf(config).some((filter) => overlaps(filter, carrierFilter(name)));
    const overlapping = (await this.broker.consumers(name, mayOverlap)).find(mayOverlap);
    return (
      overlapping &&
      `the consumer ${overlapping.name} of the work queue ${name} also takes ${carrierFilter(name)}, and so would remove the message ` +
        'before its `delay` is over. Give the consumer a narrower filter'
    );
  }
}

/** Returns the server's message for a refusal, or a clearer one if the server's does not name the fix. */
export function refusalOf(error: unknown): string {
  return failedWith(error, TTL_DISABLED) ? lacksTtl('that holds this subject') : messageOf(error);
}

function refuseOld(option: Need, version: string | undefined): void {
  const since = FIRST_VERSION[option];
  if (version === undefined || isAtLeast(version, since)) return;
  refuse(
    `\`${option}\` needs nats-server ${since} or later, but its stream is on ${version}. Upgrade that server or remove the option`,
  );
}

function scheduleProblem(config: StreamConfig): string | undefined {
  const { name, subjects, subject_transform: transform } = config;
  const carriers = carrierFilter(name);
  if (config.retention === 'interest') {
    return `\`delay\` cannot be used on stream ${name}, whose interest retention would drop the waiting message. Use limits or work-queue retention`;
  }
  if (!config.allow_msg_schedules || !subjects.some((filter) => covers(filter, carriers))) {
    return (
      `\`delay\` needs stream ${name} to have \`allow_msg_schedules: true\` and the subject ${carriers}. Declare that option ` +
      "in JetStreamModule's `streams`, which adds the subject, or set both on the server"
    );
  }
  if (transform && overlaps(transform.src || '>', carriers)) {
    return `\`delay\` cannot be used on stream ${name}, whose \`subject_transform\` also renames ${carriers}. Give it a narrower \`src\``;
  }
  return undefined;
}

function lacksTtl(stream: string): string {
  return `\`ttl\` needs the stream ${stream} to have \`allow_msg_ttl: true\`. Declare that in JetStreamModule's \`streams\`, or set it on the server`;
}

function refuse(reason: string): never {
  throw new BrokerError('refused', reason);
}
