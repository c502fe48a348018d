import type { Broker, ConsumerState } from '../../broker/broker.js';
import { JetStreamConfigurationError } from '../errors.js';
import { overlaps } from '../../util/subject.js';
import { filtersOf } from './consumers.js';
import { BROADCAST_METADATA, orderStream, SERVICE_METADATA } from './names.js';

/** An edited subject gives a new derived name, and a new consumer would run every stored message again. */
export class ReplayGuard {
  private readonly listings = new Map<string, Promise<ConsumerState[]>>();

  constructor(
    private readonly broker: Broker,
    private readonly service: string,
    private readonly declared: readonly { stream: string; consumer: string }[],
    /** The service's ordered handlers, whose consumers are not on the stream that they read. */
    private readonly ordered: readonly { origin: string; consumer: string; filter: string }[],
  ) {}

  /** Refuses a filter that overlaps a consumer of the service that no handler declares any more. */
  async check(label: string, stream: string, filter: string): Promise<void> {
    const shared = (await this.consumersOf(stream))
      .filter(
        ({ config }) => config.metadata?.[SERVICE_METADATA] === this.service && !config.metadata[BROADCAST_METADATA],
      )
      .map(({ name, config }) => ({ name, filters: filtersOf(config) }));
    const ordered = this.ordered
      .filter(({ origin }) => origin === stream)
      .map((each) => ({ name: each.consumer, filters: [each.filter] }));
    const former = [...shared, ...ordered].find(
      ({ name, filters }) =>
        !this.declared.some((each) => each.consumer === name && each.stream === stream) &&
        filters.some((old) => overlaps(old, filter)),
    );
    if (!former) return;
    const fix = ordered.includes(former)
      ? `Let it finish, run \`nats stream rm ${orderStream(this.service, former.name)}\`, and set \`startAt\`.`
      : `If you edited the subject, set \`durable: '${former.name}'\` to keep its place. Otherwise set \`startAt\` to 'new' or 'first'.`;
    throw new JetStreamConfigurationError(
      `${label}: a new consumer for ${filter} would replay messages that this service's consumer ${former.name} ` +
        `(${former.filters.join(', ')}) has handled, and no handler declares that one any more. ${fix}`,
    );
  }

  /** Listed once for each stream, so that start-up stays linear in the number of handlers. */
  private async consumersOf(stream: string): Promise<ConsumerState[]> {
    if (!this.listings.has(stream)) this.listings.set(stream, this.broker.consumers(stream));
    try {
      return await this.listings.get(stream)!;
    } catch (error) {
      this.listings.delete(stream);
      throw error;
    }
  }
}
