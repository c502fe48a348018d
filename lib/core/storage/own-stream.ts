import { ApiCode, type Broker, BrokerError, failedWith, type NewStream } from '../../broker/broker.js';
import { FORMAT, FORMAT_METADATA } from '../topology/names.js';
import type { Leeway } from '../topology/stream-creation.js';
import { createStreamIfMissing } from '../topology/streams.js';

/** An internal stream of the library. */
export class OwnStream {
  /** The fields that no option changes. */
  readonly base: NewStream;
  /** How many writes the stream has refused because it was full. */
  refusals = 0;
  private config: NewStream;
  private leeway: Leeway = { window: true };
  private restoring: Promise<unknown> | undefined;

  constructor(
    private readonly broker: Broker,
    config: NewStream,
  ) {
    this.base = { ...config, metadata: { ...config.metadata, [FORMAT_METADATA]: FORMAT } };
    this.config = this.base;
  }

  get name(): string {
    return this.base.name;
  }

  get wanted(): NewStream {
    return this.config;
  }

  /** Sets what the stream is created with, now or after it was lost. */
  configure(config: NewStream, leeway: Leeway = this.leeway): void {
    this.config = config;
    this.leeway = leeway;
  }

  /** Returns true if the stream was missing. */
  async create(): Promise<boolean> {
    return !(await createStreamIfMissing(this.broker, this.config, this.leeway));
  }

  /** Runs the work. If it fails because the stream is gone, the stream is recreated for the next try. */
  async use<T>(work: () => Promise<T>): Promise<T> {
    try {
      return await work();
    } catch (error) {
      if (isStreamFull(error)) {
        this.refusals++;
        throw new BrokerError('refused', `the stream ${this.name} is full (${error.message})`, error.code);
      }
      if (!failedWith(error, 'no-responders', ApiCode.streamNotFound)) throw error;
      await (this.restoring ??= this.create().finally(() => (this.restoring = undefined)));
      throw new BrokerError('unavailable', `the stream ${this.name} was missing or had no leader`);
    }
  }
}

/** Returns true if a write was refused because of the stream's `max_bytes`. */
export function isStreamFull(error: unknown): error is BrokerError {
  return failedWith(error, ApiCode.storeFailed) && error.message.includes('maximum bytes');
}
