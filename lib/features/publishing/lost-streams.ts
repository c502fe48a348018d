import type { NewStream } from '../../broker/broker.js';
import type { Context } from '../../core/context.js';
import { createStreamIfMissing } from '../../core/topology/streams.js';
import { pauseAfter } from '../../util/clock.js';
import { covers } from '../../util/subject.js';

/** One attempt to recreate a stream. */
interface Recreation {
  /** The stream's configuration afterwards. */
  readonly config: Promise<NewStream>;
  /** Until this time, callers share this attempt and its result. */
  sharedUntil: number;
  failures: number;
}

/**
 * Recreates a declared stream that a publish found missing. If the service has no handler on it, nothing else would.
 */
export class LostStreams {
  private readonly tries = new Map<string, Recreation>();

  constructor(private readonly context: Context) {}

  /**
   * Returns true if a declared stream holds the subject now, so that the publish is worth another try.
   *
   * @throws BrokerError if that stream is missing and could not be created.
   */
  async recreateFor(subject: string): Promise<boolean> {
    const declared = this.context.settings.streams.find((stream) => holds(stream, subject));
    if (!declared) return false;
    const last = this.tries.get(declared.name);
    const isShared = last && this.context.clock.now() < last.sharedUntil;
    return holds(await (isShared ? last : this.start(declared, last?.failures ?? 0)).config, subject);
  }

  private start(declared: NewStream, failures: number): Recreation {
    const recreation = { config: this.create(declared), sharedUntil: Infinity, failures };
    const ended = (inARow: number): void => {
      recreation.failures = inARow;
      recreation.sharedUntil = this.context.clock.now() + pauseAfter(inARow + 1);
    };
    recreation.config.then(
      () => ended(0),
      () => ended(failures + 1),
    );
    this.tries.set(declared.name, recreation);
    return recreation;
  }

  private async create(declared: NewStream): Promise<NewStream> {
    const { broker, notifier } = this.context;
    const existing = await createStreamIfMissing(broker, declared);
    if (!existing)
      notifier.log('warn', `Stream ${declared.name} was gone and has been recreated. Its messages are lost.`);
    return existing ?? declared;
  }
}

/** The server gives a stream that has neither subjects nor origins its own name as its subject. */
function holds({ name, subjects, sources, mirror }: NewStream, subject: string): boolean {
  const filters = subjects?.length ? subjects : sources?.length || mirror ? [] : [name];
  return filters.some((filter) => covers(filter, subject));
}
