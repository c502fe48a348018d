// What a test and its worker processes send to each other.
import type { JetStreamHandlerOptions, JetStreamModuleOptions, PublishOptions } from 'nest-jetstream';
import type { PoolConfig } from 'pg';

export interface WorkerConfig {
  /** The folder of the built package that the worker loads. */
  folder: string;
  url: string;
  /** The options of each handler, by its subject. */
  handlers: Record<string, JetStreamHandlerOptions>;
  module?: Partial<JetStreamModuleOptions>;
  db?: { schema: string; config: PoolConfig };
  /** The numbers of the jobs that throw in this worker. */
  failing?: number[];
  /** The numbers of the jobs that never end in this worker. */
  hanging?: number[];
  /** The numbers of the jobs that kill this worker. */
  crashing?: number[];
}

export interface Job {
  n: number;
  text?: string;
  /** How many of its attempts fail, in any worker. */
  failures?: number;
}

export interface Message extends Pick<PublishOptions, 'id' | 'delay' | 'version'> {
  subject: string;
  job: Job;
  headers?: Record<string, string>;
  /** The key of an outbox row. */
  key?: string;
}

/** One call of a handler. It is reported when it starts, and again when it succeeds or fails. */
export interface Run extends Job {
  event: 'start' | 'success' | 'failure';
  /** Milliseconds on the machine's monotonic clock, which all processes share. */
  at: number;
  attempt: number;
  id: string;
  subject: string;
  sequence: number;
  headers: Record<string, string[]>;
  key?: string;
  token?: number;
}

export type Report =
  | Run
  | { event: 'ready' }
  | { event: 'error'; source: string; message: string }
  | { event: 'reply'; id: number; result?: unknown; error?: string };

export interface Command {
  id: number;
  name: string;
  args: unknown[];
}
