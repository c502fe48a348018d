import type { StreamConfig, StreamSource } from '@nats-io/jetstream';

/** The fields of a stream that hold a duration. */
export type DurationField = 'max_age' | 'duplicate_window' | 'subject_delete_marker_ttl';

/** The durable consumer that the module creates on an origin, with the source's filters and start position. */
export interface SourceConsumerOptions {
  /** The consumer's name on the origin. Each stream that copies the origin needs its own consumer. */
  name: string;
  /**
   * The subject that the consumer pushes to. Default: derived from the copying stream, its domain, the origin and
   * `name`.
   */
  deliver_subject?: string;
  /** The maximum number of messages in flight to the copying stream. Default 1,000. */
  max_ack_pending?: number;
  /** Where the consumer starts when it is created, if the source has no start position. Default `'all'`. */
  deliver_policy?: 'all' | 'new' | 'last' | 'last_per_subject';
  /**
   * `'original'` copies messages at the pace at which the origin stored them. It applies when the consumer is created.
   */
  replay_policy?: 'instant' | 'original';
}

/** A source or a mirror: the NATS client's `StreamSource`. */
export interface JetStreamSourceOptions extends Omit<StreamSource, 'consumer'> {
  /** Copies through a consumer that the module creates, instead of the server's own. It needs nats-server 2.14. */
  consumer?: SourceConsumerOptions;
}

/** The NATS client's `StreamConfig`. Its durations also take strings such as `'7d'`; a number is nanoseconds. */
export type JetStreamStreamOptions = { name: string } & Partial<
  Omit<StreamConfig, DurationField | 'consumer_limits' | 'sources' | 'mirror'>
> & {
    [Field in DurationField]?: number | string;
  } & {
    consumer_limits?: { inactive_threshold?: number | string; max_ack_pending?: number };
    sources?: JetStreamSourceOptions[];
    mirror?: JetStreamSourceOptions;
  };
