import type { KindHistory, KindStatus, Lag, Located, ReadyHandler } from '../../core/runtime/consumer-kind.js';
import { nudgeSubject } from '../../core/topology/names.js';
import { OrderedKind } from '../ordering/kind.js';
import { readBacklog, readGroups } from './status.js';

/** A handler with `group` has the partitions and leases of an ordered one, and its own queues. */
export class GroupKind extends OrderedKind {
  override readonly name = 'group';

  /** The ordered kind reads the history of both. */
  override readHistory(): Promise<KindHistory> {
    return Promise.resolve({ readers: [], refuseSwitch: () => Promise.resolve() });
  }

  override async readLag(handler: ReadyHandler): Promise<Lag | undefined> {
    const [lag, backlog] = await Promise.all([
      super.readLag(handler),
      readBacklog(this.context, handler.route.consumer),
    ]);
    if (!lag || backlog.messages === 0) return lag;
    return { lag: lag.lag + backlog.messages, unsettled: lag.unsettled, upstreamSince: backlog.since };
  }

  override readStatus(located: Located, stallAfter: number): Promise<KindStatus> {
    return readGroups(this.context, located, stallAfter);
  }

  pauseChanged(consumer: string): void {
    const { broker, settings } = this.context;
    broker.signal(nudgeSubject(settings.service, consumer));
  }
}
