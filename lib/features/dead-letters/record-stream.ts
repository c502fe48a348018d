import type { Broker, NewStream } from '../../broker/broker.js';
import { readableBytes, SMALL_RECORDS_METADATA } from '../../broker/read-size.js';
import { OwnStream } from '../../core/storage/own-stream.js';

const MARK = { [SMALL_RECORDS_METADATA]: 'true' };

/**
 * The stream of a `MessageStore`. Its metadata says that all of its records are small enough to be read across a
 * leaf-node link, so that a reader needs no consumer.
 */
export class RecordStream extends OwnStream {
  constructor(
    private readonly owner: Broker,
    config: NewStream,
  ) {
    super(owner, { ...config, metadata: MARK });
  }

  override async create(): Promise<boolean> {
    const isNew = await super.create();
    if (!isNew && this.owner.mayProvision) await this.markIfSmall();
    return isNew;
  }

  /** Marks a stream that an earlier release created, if it is too small to hold one of that release's large records. */
  private async markIfSmall(): Promise<void> {
    const { owner, name } = this;
    const stream = await owner.stream(name);
    if (stream?.link !== 'certain' || stream.bytes > readableBytes(owner.maxPayload)) return;
    const { metadata } = stream.config;
    if (metadata?.[SMALL_RECORDS_METADATA] || !(await owner.mayPublish(`$JS.API.STREAM.UPDATE.${name}`))) return;
    await owner.updateStream({ name, metadata: { ...metadata, ...MARK } });
  }
}
