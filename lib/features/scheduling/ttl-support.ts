import { type Broker, BrokerError } from '../../broker/broker.js';
import { isAtLeast } from '../../core/topology/server-version.js';
import { type Clock, finishesWithin } from '../../util/clock.js';
import { covers } from '../../util/subject.js';

/** The first version with `ttl`. It refuses such a message if the stream does not allow it, and an older one does not. */
export const TTL_SINCE = '2.11';

/** How long a refusal or a failed lookup is kept. It is short, so that an upgraded server works soon. */
const SHORT_LIFETIME = 5000;
/** How long JetStream's own version stands in for streams that this user cannot look up. */
const GUESS_LIFETIME = 60_000;
const MAX_STREAMS = 100;

interface Finding {
  readonly version: string | undefined;
  readonly until: number;
}

/** Finds out whether the server that holds a subject's stream would ignore `ttl`. It needs no permission. */
export class TtlSupport {
  private readonly streams = new Map<string, Finding & { readonly subjects: readonly string[] }>();
  /** The finding for all subjects whose stream is not known. */
  private guess: Finding | undefined;

  constructor(
    private readonly broker: Broker,
    private readonly clock: Clock,
  ) {}

  /** Returns true if `ttl` is known to work on the subject. It sends no request. */
  isKnownToWork(subject: string): boolean {
    const finding = this.known(subject);
    return finding !== undefined && hasTtl(finding.version);
  }

  /** Returns the version of the subject's server, or the likeliest one if the lookup fails or takes too long. */
  async versionFor(subject: string, timeout: number): Promise<string | undefined> {
    const { broker, clock } = this;
    if (!this.known(subject)) {
      await finishesWithin(clock, timeout, this.lookUp(subject)).catch((error: unknown) => {
        // A stream can take messages while lookups fail. If it cannot, the publish reports the same trouble.
        if (!(error instanceof BrokerError)) throw error;
      });
    }
    const finding = this.known(subject);
    if (finding) return finding.version;
    this.guess = { version: broker.likelyVersion, until: clock.now() + SHORT_LIFETIME };
    return this.guess.version;
  }

  private known(subject: string): Finding | undefined {
    const now = this.clock.now();
    for (const finding of this.streams.values()) {
      if (now < finding.until && finding.subjects.some((filter) => covers(filter, subject))) return finding;
    }
    return this.guess && now < this.guess.until ? this.guess : undefined;
  }

  private async lookUp(subject: string): Promise<void> {
    const { broker, clock } = this;
    const [name] = (await broker.mayPublish('$JS.API.STREAM.NAMES')) ? await broker.streamsFor(subject) : [];
    const mayRead = name !== undefined && (await broker.mayPublish(`$JS.API.STREAM.INFO.${name}`));
    const stream = mayRead ? await broker.stream(name) : undefined;
    const version = stream?.serverVersion ?? (await broker.versionOf());
    // A stream that has passed is not looked up again, because all publishes wait during a lookup.
    const lifetime = !hasTtl(version) ? SHORT_LIFETIME : stream ? Infinity : GUESS_LIFETIME;
    const finding = { version, until: clock.now() + lifetime };
    if (this.streams.size >= MAX_STREAMS) this.streams.clear();
    if (stream) this.streams.set(stream.config.name, { ...finding, subjects: stream.config.subjects });
    else this.guess = finding;
  }
}

/** An unknown version passes, so that a leaf node never causes a refusal of what its hub can do. */
function hasTtl(version: string | undefined): boolean {
  return version === undefined || isAtLeast(version, TTL_SINCE);
}
