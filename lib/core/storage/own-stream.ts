import { ApiCode, type Broker, BrokerError, failedWith, type NewStream } from '../../broker/broker.js';
import { FORMAT, FORMAT_METADATA } from '../topology/names.js';
import { applyStream, createStreamIfMissing } from '../topology/streams.js';
import { raiseReplicas } from './replicas.js';

/**
 * An internal stream of the library. An operator may change its limits. Unless options set them, the library only
 * raises them.
 */
export class OwnStream {
  private config: NewStream;
  private restoring: Promise<void> | undefined;

  constructor(
    private readonly broker: Broker,
    config: NewStream,
  ) {
    this.config = { ...config, metadata: { [FORMAT_METADATA]: FORMAT } };
  }

  get name(): string {
    return this.config.name;
  }

  get wanted(): NewStream {
    return this.config;
  }

  /** Creates the stream, or raises its replicas and its `max_age` to what is needed. */
  async ensure(needs: Pick<NewStream, 'num_replicas' | 'max_age'> = {}): Promise<void> {
    this.config = { ...this.config, ...needs };
    const { name, num_replicas: replicas = 1, max_age: age = 0 } = this.config;
    const existing = await createStreamIfMissing(this.broker, this.config);
    if (!existing) return;
    const oldAge = existing.max_age;
    await raiseReplicas(this.broker, existing, replicas);
    if (needs.max_age && oldAge > 0 && oldAge < age) await this.broker.updateStream({ name, max_age: age });
  }

  /** Creates the stream with at least this many replicas. Returns true if it was missing. */
  async create(replicas: number): Promise<boolean> {
    this.config = { ...this.config, num_replicas: Math.max(replicas, this.config.num_replicas ?? 1) };
    return !(await createStreamIfMissing(this.broker, this.config));
  }

  /** Sets the stream's limits to exactly these. They also apply if the stream is recreated. */
  async limit(limits: Omit<NewStream, 'name'>): Promise<void> {
    this.config = { ...this.config, ...limits };
    await applyStream(this.broker, { ...limits, name: this.name });
  }

  /** Runs the work. If it fails because the stream is gone, the stream is recreated for the next try. */
  async use<T>(work: () => Promise<T>): Promise<T> {
    try {
      return await work();
    } catch (error) {
      if (!failedWith(error, 'no-responders', ApiCode.streamNotFound)) throw error;
      await (this.restoring ??= this.ensure().finally(() => (this.restoring = undefined)));
      throw new BrokerError('unavailable', `the stream ${this.config.name} was missing or had no leader`);
    }
  }
}
