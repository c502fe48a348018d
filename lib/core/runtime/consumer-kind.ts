import type { ConsumerState, StreamState } from '../../broker/broker.js';
import type { Needs, StreamOutline } from '../needs/needs.js';
import type { ConsumerRecord } from '../storage/control-store.js';
import type { IndirectReader } from '../topology/replay-guard.js';
import type { Findings } from './findings.js';
import type { Route } from './route.js';
import type { Started } from './runner.js';

/**
 * One way in which a handler reads its stream: shared, ordered, in groups, staged or broadcast. Start-up, status, health, metrics
 * and operators' commands ask the kind. Where it has no such member, they treat it as one ordinary durable consumer.
 */
export interface ConsumerKind {
  /** Stored in the handler's record, so it never changes. */
  readonly name: string;
  /** Each instance has a temporary consumer of its own, which gets every message. */
  readonly isPerInstance?: boolean;
  /** Its consumers are partitions, and one worker at a time pulls from each. */
  readonly isPartitioned?: boolean;
  /** Returns true if the route's options ask for this kind. */
  claims(route: Route): boolean;
  /** Describes what the handler needs on the server. */
  needs?(handler: PlacedRoute): Partial<Needs>;
  /** Throws if the handler cannot safely read that stream. */
  check?(route: Route, stream: StreamOutline): void;
  /** Reads what the service's earlier versions left on the server. It is called once, before any `provision`. */
  readHistory?(): Promise<KindHistory>;
  /**
   * Creates or updates the handler's consumers. It must call `refuseReplay` before it creates one with no `startAt`.
   * `needs` are the service's, fitted to the account's limits. `runsHere` is false if the handler will run elsewhere, in
   * a process that may not be allowed to change anything.
   */
  provision(
    route: Route,
    stream: StreamState,
    refuseReplay: () => Promise<void>,
    needs: Needs,
    runsHere: boolean,
  ): Promise<ProvisionedHandler>;
  /** Returns the handler's consumers as they are now, or none if they are gone. */
  locate?(record: ConsumerRecord): Promise<ConsumerState[]>;
  /** For metrics. Returns `undefined` while a consumer is missing. */
  readLag?(handler: ReadyHandler): Promise<Lag | undefined>;
  /** For the health check. Returns what keeps messages from reaching the handler's consumers. */
  readFindings?(located: Located, stallAfter: number): Promise<Findings>;
  readStatus?(located: Located, stallAfter: number): Promise<KindStatus>;
  /** Returns true if its workers are known to be well, though they get deliveries and settle none. */
  explainsSilence?(consumer: string, serverTime: number): Promise<boolean>;
  /** Set if an operator cannot redrive, reset or pause it. Returns the error message. */
  whyNotOperable?(consumer: string): string;
  /** Is called after an operator has paused or resumed its consumers. */
  pauseChanged?(consumer: string): void;
  readonly resetGuard?: ResetGuard;
}

/** A handler whose stream is known. */
export interface PlacedRoute {
  readonly route: Route;
  readonly kind: ConsumerKind;
  readonly stream: StreamOutline;
  /** The consumer that the handler binds to, if a server has shown it. */
  readonly bound?: ConsumerState | undefined;
}

export interface KindHistory {
  readonly readers: readonly IndirectReader[];
  /** Called for each route of another kind. Rejects if the handler was of this kind and cannot safely stop being so. */
  refuseSwitch(route: Route, newKind: ConsumerKind): Promise<void>;
}

export interface ProvisionedHandler {
  /** Its consumer, or the first of its partitions. */
  readonly state: ConsumerState;
  /** What the kind adds to the handler's record. */
  readonly record?: Pick<ConsumerRecord, 'copy' | 'instance'>;
  start(): Started;
}

/** A handler of this process whose consumers exist. */
export interface ReadyHandler extends ProvisionedHandler {
  readonly route: Route;
  readonly kind: ConsumerKind;
  readonly record: ConsumerRecord;
  /** The user's stream, as it was at start-up. */
  readonly stream: StreamState;
}

/** A handler as the server knows it, whether or not it runs in this process. */
export interface Located extends Omit<ConsumerRecord, 'kind'> {
  readonly kind: ConsumerKind;
  /** Its consumer, or its partitions. It is empty if they are gone. */
  readonly states: ConsumerState[];
}

export interface Lag extends Pick<ConsumerState, 'lag' | 'unsettled'> {
  /** When the oldest message that has not reached the consumers yet was stored, in milliseconds. */
  readonly upstreamSince?: number | undefined;
}

/** What a kind adds to a handler's status. */
export interface KindStatus extends Pick<Lag, 'upstreamSince'> {
  /** How many messages have not reached the consumers yet. */
  readonly upstream: number;
  readonly problems: readonly string[];
  /** Further fields of `ConsumerStatus`. */
  readonly fields: object;
}

/** What a kind needs around an operator's reset of its consumer. */
export interface ResetGuard {
  /** Throws if this handler can never be reset. */
  refuseHandler(located: Located): void;
  /** Rejects if this reset would do harm now. */
  refuseRequest(
    consumer: string,
    stream: StreamState,
    request: { sequence: number; reprocess: boolean; force: boolean },
  ): Promise<void>;
  /** Runs the reset while no worker uses the consumer. It must await `beforeMoving` just before it moves the consumer. */
  exclusively<T>(
    state: ConsumerState,
    reprocess: boolean,
    reset: (beforeMoving: () => Promise<void>) => Promise<T>,
  ): Promise<T>;
}
