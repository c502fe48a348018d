import type { Delivery, Outcome } from '../delivery/delivery.js';
import type { Needs, StreamOutline } from '../needs/needs.js';
import type { ConsumerKind, Located, PlacedRoute, ReadyHandler } from './consumer-kind.js';
import type { Findings } from './findings.js';
import type { Route } from './route.js';
import type { Started } from './runner.js';
import type { ConsumerLimits, Work } from './work.js';

export type { Findings };

/** All that the core knows about a feature. The core calls the methods in this order, and features in their list's order. */
export interface Feature {
  readonly kind?: ConsumerKind;
  readonly healthCheck?: HealthCheck;
  readonly gauges?: readonly FeatureGauge[];
  /** Runs after the first connection, before anything is published. */
  connected?(needs: Needs): Promise<void>;
  /** Runs before any consumer is set up, even in a service with no handlers. */
  prepare?(routes: readonly Route[]): Promise<void>;
  /** Throws if the handler cannot safely read that stream. */
  checkRoute?(route: Route, stream: StreamOutline): void;
  /**
   * Describes what the feature needs on the server, given what the handlers and the earlier features need. It may read
   * the server only for a handler that has `bound`.
   */
  needs?(handlers: readonly PlacedRoute[], others: Needs): Partial<Needs>[] | Promise<Partial<Needs>[]>;
  /** Runs once the service's own streams exist, and before any consumer is set up. */
  resourcesReady?(handlers: readonly Pick<ReadyHandler, 'route' | 'stream'>[]): Promise<void>;
  /** Runs once all consumers exist, for checks and set-up that depend on their settings. */
  consumersReady?(handlers: readonly ReadyHandler[]): Promise<void> | void;
  /** Returns what the feature adds to one handler's pipeline, if anything. */
  pipeline?(route: Route, limits: ConsumerLimits): PipelinePart | undefined;
  /** Runs when handlers have started. After a start in the background, it runs again for those that start later. */
  start?(handlers: readonly (ReadyHandler & Started)[]): BackgroundService[];
  /** Is told each outcome, and must not throw. With no outcome, the message was put aside to wait for others. */
  settled?(route: Route, delivery: Delivery, outcome: Outcome | undefined): void;
  /** Returns further fields of one handler's status. The handler may run in another process, as for the CLI. */
  handlerStatus?(handler: Located, stallAfter: number): Promise<StatusPart | undefined>;
  /** Returns further fields of the service's status. */
  serviceStatus?(stallAfter: number): Promise<StatusPart | undefined>;
  /** Runs at shutdown after a start in the background. It removes what is left of handlers that never started. */
  discardUnstarted?(): Promise<void>;
}

/** Steps by their stage, and the fields of the work that the feature overrides. One that sets `handle` applies `timeout`. */
export type PipelinePart = Partial<
  Pick<Work, 'steps' | 'close' | 'room' | 'handBackWaiting' | 'outOfBytes' | 'prefetch' | 'concurrency' | 'handle'>
>;

/** Work besides the handlers that follows the connection's life. The last four methods are a shutdown, in order. */
export interface BackgroundService {
  reconnected?(): void;
  /** Takes no new work. Shutdown waits for the result, together with the handlers. */
  drain?(): Promise<void> | void;
  /** Runs once the handlers have drained, to finish what they left behind. */
  flush?(): Promise<void>;
  /** Runs if the shutdown timeout passes first. */
  abandon?(reason: Error): void;
  /** Runs last, whether or not everything finished in time. */
  stop?(): void;
}

/** A feature's part of the health check. */
export interface HealthCheck {
  /** Names it in "<what> could not be read". */
  readonly what: string;
  /** Adds to the findings as it goes, so that they count even if a later read times out. */
  run(found: Findings, stallAfter: number): Promise<void>;
}

/** What a feature adds to `ConsumerStatus` or `ServiceStatus`. */
export interface StatusPart {
  readonly fields: object;
  readonly problems?: readonly string[];
}

/** A metric that is read only when metrics are collected. */
export interface FeatureGauge {
  /** The name after `nest_jetstream.`. */
  readonly name: string;
  readonly description: string;
  readonly unit: string;
  /** Returns no values if the feature is unused. A value with no consumer is of the whole service. */
  read(): Promise<readonly { readonly consumer?: string; readonly value: number }[]>;
}
