import type { Broker, ConsumerState, IsNeeded } from '../../broker/broker.js';
import { JetStreamConfigurationError } from '../errors.js';
import { overlaps } from '../../util/subject.js';
import { filtersOf } from './consumers.js';
import { BROADCAST_METADATA, SERVICE_METADATA } from './names.js';

/** A current or former handler whose consumers are on a copy of the stream that it reads. */
export interface IndirectReader {
  readonly stream: string;
  readonly consumer: string;
  readonly filter: string;
  /** The stream that has to be removed to retire the handler. */
  readonly copy: string;
}

/**
 * Prevents accidental replays. An edited subject changes the derived name, and the new consumer would run every stored
 * message again.
 */
export class ReplayGuard {
  private readonly listings = new Map<string, Promise<ConsumerState[]>>();

  constructor(
    private readonly broker: Broker,
    private readonly service: string,
    private readonly declared: readonly { stream: string; consumer: string }[],
    private readonly indirect: readonly IndirectReader[],
  ) {}

  /** Refuses a filter that overlaps a consumer of the service that no handler declares any more. */
  async check(label: string, stream: string, filter: string): Promise<void> {
    const shared = (await this.consumersOf(stream))
      .filter(
        ({ config }) => config.metadata?.[SERVICE_METADATA] === this.service && !config.metadata[BROADCAST_METADATA],
      )
      .map(({ name, config }) => ({ name, filters: filtersOf(config), copy: undefined }));
    const indirect = this.indirect
      .filter((each) => each.stream === stream)
      .map((each) => ({ name: each.consumer, filters: [each.filter], copy: each.copy }));
    const former = [...shared, ...indirect].find(
      ({ name, filters }) =>
        !this.declared.some((each) => each.consumer === name && each.stream === stream) &&
        filters.some((old) => overlaps(old, filter)),
    );
    if (!former) return;
    const fix = former.copy
      ? `Let it finish, run \`nats stream rm ${former.copy}\`, and set \`startAt\`.`
      : `If you edited the subject, set \`durable: '${former.name}'\` to keep its place. Otherwise set \`startAt\` to 'new' or 'first'.`;
    throw new JetStreamConfigurationError(
      `${label}: a new consumer for ${filter} would replay messages that this service's consumer ${former.name} ` +
        `(${former.filters.join(', ')}) has handled, and no handler declares that one any more. ${fix}`,
    );
  }

  /** Lists each stream's consumers only once, so that start-up stays linear in the number of handlers. */
  private async consumersOf(stream: string): Promise<ConsumerState[]> {
    const mayBeFormer: IsNeeded = ({ name, config }) =>
      !this.declared.some((each) => each.consumer === name && each.stream === stream) &&
      (!config || (config.metadata?.[SERVICE_METADATA] === this.service && !config.metadata[BROADCAST_METADATA]));
    if (!this.listings.has(stream)) this.listings.set(stream, this.broker.consumers(stream, mayBeFormer));
    try {
      return await this.listings.get(stream)!;
    } catch (error) {
      this.listings.delete(stream);
      throw error;
    }
  }
}
