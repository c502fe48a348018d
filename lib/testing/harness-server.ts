import type { NewStream } from '../broker/broker.js';
import { isOwnSubject } from '../core/topology/names.js';
import { Faults } from './faults.js';
import { schedule } from './memory/memory-schedules.js';
import { MemoryServer } from './memory/memory-server.js';
import type { MemoryMessage, MemoryStream } from './memory/memory-stream.js';
import { StandIns } from './stand-ins.js';

/** The in-memory server, plus what a test needs: other services' streams, a record of publishes, and faults. */
export class HarnessServer extends MemoryServer {
  /** What the applications and the test have published, without the transport's own writes. */
  readonly log: MemoryMessage[] = [];
  readonly standIns = new StandIns(this);
  private readonly faults = new Map<string, Faults>();

  /** A service's instances share their faults, because a test cannot know which of them gets a message. */
  faultsOf(service: string): Faults {
    if (!this.faults.has(service)) this.faults.set(service, new Faults());
    return this.faults.get(service)!;
  }

  override createStream(config: NewStream): void {
    if (this.standIns.has(config.name)) {
      this.check(config);
      this.standIns.replace(config);
    } else {
      super.createStream(config);
    }
    this.standIns.giveWayTo(this.existing(config.name));
  }

  override updateStream(changes: NewStream): void {
    super.updateStream(changes);
    if (!this.standIns.has(changes.name)) this.standIns.giveWayTo(this.existing(changes.name));
  }

  protected override stored(message: MemoryMessage): void {
    if (!isOwnSubject(message.subject)) this.log.push(message);
    this.standIns.forward(message);
    schedule(message, this.existing(message.stream), this.clock, (...due) => this.store(...due));
    super.stored(message);
  }

  protected override streamHolding(subject: string): MemoryStream | undefined {
    return super.streamHolding(subject) ?? (isOwnSubject(subject) ? undefined : this.standIns.otherServices);
  }

  protected override ownersOf(subject: string): MemoryStream[] {
    return super.ownersOf(subject).filter(({ config }) => isOwnSubject(subject) || !this.standIns.has(config.name));
  }
}
