import type { Clock } from '../../util/clock.js';

/** Consumers that are interrupted for the same reason within this time count as one incident. */
const INCIDENT = 5000;

/** Lets the consumers of one handler report a common interruption, such as a server restart, only once. */
export class Interruptions {
  private readonly incidents = new Map<string, { at: number; consumers: Set<string> }>();

  constructor(private readonly clock: Pick<Clock, 'now'>) {}

  /** Returns false if another consumer has just reported the same. A consumer's second interruption is a new incident. */
  isNew(consumer: string, { message }: Error): boolean {
    const now = this.clock.now();
    for (const [reason, { at }] of this.incidents) if (now - at >= INCIDENT) this.incidents.delete(reason);
    const reason = message.replace(`Consumer ${consumer} `, '');
    const consumers = this.incidents.get(reason)?.consumers;
    const isNew = !consumers || consumers.has(consumer);
    if (isNew) this.incidents.set(reason, { at: now, consumers: new Set([consumer]) });
    else consumers.add(consumer);
    return isNew;
  }
}
