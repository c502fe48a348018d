import type { ConsumerState, NewStream } from '../../broker/broker.js';
import type { SubjectPattern } from '../../util/subject.js';
import type { RouteOptions } from '../config/route-options.js';
import type { DeliveryInterceptor } from '../delivery/delivery.js';
import type { Pipeline } from '../delivery/pipeline.js';

export const DEFAULT_CONCURRENCY = 32;

/** One handler, described without Nest. A feature sets `FeatureOptions` to the options that it reads. */
export interface Route<FeatureOptions = object> {
  /** Names the handler in errors and logs. */
  readonly label: string;
  readonly consumer: string;
  readonly pattern: SubjectPattern;
  /** Set if it reads one of the service's own streams, which a feature's `needs` describe, and not a user's. */
  readonly ownStream?: NewStream | undefined;
  /** Merged with the module's defaults, with providers and key functions resolved. */
  readonly options: RouteOptions & FeatureOptions;
  readonly interceptors: readonly DeliveryInterceptor[];
  /** Returns the options in effect as text, for operators' tools, given the handler's consumer or its first partition. */
  readonly describeOptions?: (consumer: ConsumerState) => Record<string, string>;
  /** Calls the handler through Nest's pipeline. It rejects when the handler fails. */
  readonly handle: Pipeline;
}
