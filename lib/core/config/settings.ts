import type { NewStream } from '../../broker/broker.js';
import type { Codec } from '../delivery/codec.js';
import type { JetStreamErrorInfo, LoggingOptions } from '../logging/hooks.js';
import type { InternalStreamOptions } from './internal-streams.js';

/**
 * The module options that the core uses, checked and with their defaults. A feature gets its own options through its
 * constructor.
 */
export interface Settings {
  readonly service: string;
  readonly connect: 'wait' | 'background';
  readonly streams: readonly NewStream[];
  readonly internalStreams: InternalStreamOptions;
  readonly codec: Codec | undefined;
  readonly shutdownTimeout: number;
  readonly maxBufferedBytes: number;
  readonly logging: LoggingOptions | undefined;
  readonly onError: ((error: Error, info: JetStreamErrorInfo) => unknown) | undefined;
}
