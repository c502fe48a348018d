import type { IncomingMessage, ServerResponse } from 'node:http';
import { escaped } from '../cli/output.js';
import type { Log } from '../core/logging/notifier.js';
import type { Assembly } from '../create-engine.js';
import { finishesWithin, systemClock } from '../util/clock.js';
import { messageOf } from '../util/error-text.js';
import { clip } from '../util/text.js';
import { Capacity } from './capacity.js';
import { type Change, CHANGES, LONG_CHANGES } from './changes.js';
import { refuseCrossSite } from './cross-site.js';
import { PAGE_HEADER, type Progress, type Refusal, type StatusReading } from './protocol.js';
import { invalid } from './query.js';
import { readRoutes, type ReadRoutes } from './reads.js';
import type { DashboardRedact } from './redaction/data.js';
import { Redactor } from './redaction/redactor.js';
import { type RefusalCode, Refused, statusOf, toRefusal } from './refusal.js';
import { sendJson, sendProgress } from './responses.js';
import { Scope } from './scope.js';

const MAX_CHANGES = 8;
const MAX_LONG_CHANGES = 4;
/** How long a shutdown waits for the open requests, before it cuts their connections. */
const CLOSE_TIMEOUT = 3000;
const MAX_LOG_LENGTH = 2000;

export interface DashboardSettings {
  readonly extent: 'service' | 'account';
  readonly readOnly: boolean;
  readonly redact: DashboardRedact | undefined;
  readonly log: Log;
}

/** A request to `api/<route>` from someone who is allowed to use the dashboard. */
export interface ApiCall {
  readonly route: string;
  readonly request: IncomingMessage;
  readonly response: ServerResponse;
  /** The operator's id, for the log. */
  readonly user?: string | undefined;
  readonly forwardedHost?: string | undefined;
}

/** Answers the page's requests. Its caller has authenticated them. */
export class Dashboard {
  private readonly scope: Scope;
  private readonly redactor: Redactor;
  private readonly reads: ReadRoutes;
  /** The running read of each service's status, which concurrent requests share. */
  private readonly statusReads = new Map<string, Promise<StatusReading>>();
  private readonly changes = new Capacity(MAX_CHANGES, 'changes');
  private readonly longChanges = new Capacity(MAX_LONG_CHANGES, 'redrives or discards');
  /** Each promise resolves when the work has ended and the response has closed. */
  private readonly open = new Map<ServerResponse, Promise<unknown>>();
  private isClosed = false;

  constructor(
    private readonly host: Assembly,
    private readonly settings: DashboardSettings,
  ) {
    this.scope = new Scope(host, settings.extent);
    this.redactor = new Redactor(settings.redact, (line) => this.log('error', line));
    this.reads = readRoutes(this.scope, this.redactor, settings.readOnly, this.statusReads);
  }

  serve(call: ApiCall): void {
    const { request, response } = call;
    // The client may have left while a guard ran, and then no `close` event follows.
    if (request.socket.destroyed) return;
    const closed = new Promise((resolve) => response.once('close', resolve));
    const answered = this.answer(call)
      .catch((error: unknown) => this.refuse(call, error))
      .catch((error: unknown) => {
        this.log('error', `A response could not be sent: ${messageOf(error)}`);
        response.destroy();
      });
    this.open.set(
      response,
      Promise.all([answered, closed]).then(() => this.open.delete(response)),
    );
  }

  /** Stops the long changes after their current batch, and refuses new requests. */
  async close(): Promise<void> {
    this.isClosed = true;
    await finishesWithin(systemClock, CLOSE_TIMEOUT, Promise.all(this.open.values()));
    for (const response of this.open.keys()) response.destroy();
  }

  private async answer(call: ApiCall): Promise<void> {
    const { route, request, response } = call;
    const query = new URLSearchParams(/\?(.*)/s.exec(request.url ?? '')?.[1]);
    refuseCrossSite(request, call.forwardedHost);
    this.refuseIfClosing();
    if (request.method === 'POST') return this.change(call, query);
    sendJson(response, 200, await (routeIn(this.reads, route) ?? noSuchRoute())(query));
  }

  private async change(call: ApiCall, query: URLSearchParams): Promise<void> {
    const { route, request, response } = call;
    const long = routeIn(LONG_CHANGES, route);
    const parse = long ?? routeIn(CHANGES, route) ?? noSuchRoute();
    if (!(PAGE_HEADER in request.headers)) throw new Refused('cross-site', `A change needs the header ${PAGE_HEADER}.`);
    if (this.settings.readOnly) throw new Refused('read-only', 'This dashboard is read-only.');
    // A filter in a body would be ignored, and so would widen the change.
    if (hasBody(request)) invalid('A change takes its parameters in the query string, and has no body.');
    if (long) return this.longChange(call, long(query));
    const change = parse(query);
    const work = async (): Promise<object> => change.run(await this.scope.find(change.target.service), () => {});
    sendJson(response, 200, await this.logged(call, change, () => this.changes.run(work)));
  }

  private async longChange(call: ApiCall, change: Change<Progress>): Promise<void> {
    let count = 0;
    let isAbandoned = false;
    let finish: ((last: Progress) => void) | undefined;
    call.response.once('close', () => (isAbandoned = true));
    const onProgress = (soFar: number): void => {
      count = soFar;
      if (isAbandoned) throw new Refused('failed', 'The request was closed.');
      this.refuseIfClosing();
    };
    const work = async (): Promise<Progress> => {
      const service = await this.scope.find(change.target.service);
      await change.check?.(service);
      onProgress(0);
      finish = sendProgress(call.response, () => count);
      // The start is logged too, so that the log has a change during which the process was killed.
      if (!change.target.dryRun) this.log('log', `${describe(call, change)} started.`);
      return change.run(service, onProgress);
    };
    try {
      const soFar = (): string => ` after ${count} dead letter(s)`;
      const result = await this.logged(call, change, () => this.longChanges.run(work), soFar);
      finish!({ ...result, isDone: true });
    } catch (error) {
      if (!finish) throw error;
      finish({ count, error: await this.shown(error) });
    }
  }

  private async logged<T extends object>(
    call: ApiCall,
    change: Change<T>,
    work: () => Promise<T>,
    soFar = (): string => '',
  ): Promise<T> {
    if (change.target.dryRun) return work();
    try {
      const result = await work();
      const details = Object.keys(result).length > 0 ? `: ${JSON.stringify(result)}` : '.';
      this.log('log', `${describe(call, change)} is done${details}`);
      return result;
    } catch (error) {
      this.log('warn', `${describe(call, change)} failed${soFar()}: ${messageOf(error)}`);
      throw error;
    } finally {
      // A read that began before the change may not show it.
      this.statusReads.delete(change.target.service);
    }
  }

  private async refuse({ route, request, response, user }: ApiCall, error: unknown): Promise<void> {
    const refusal = await this.shown(error);
    if (refusal.code === 'failed' && !(error instanceof Refused)) {
      this.log('error', `The request for ${route} failed: ${messageOf(error)}`);
    }
    if (request.method === 'POST' && statusOf(refusal.code) === 403) {
      this.log('warn', `${short(route)}${by(user)} was refused: ${refusal.message}`);
    }
    sendJson(response, statusOf(refusal.code), { error: refusal });
  }

  private async shown(error: unknown): Promise<Refusal & { code: RefusalCode }> {
    const { code, message } = toRefusal(error);
    return { code, message: error instanceof Refused ? message : await this.redactor.text(message) };
  }

  private refuseIfClosing(): void {
    if (this.isClosed || this.host.context.shutdown.draining.aborted) {
      throw new Refused('unavailable', "The dashboard's server is shutting down.");
    }
  }

  private log(level: keyof Log, line: string): void {
    this.settings.log[level](escaped(clip(line, MAX_LOG_LENGTH)));
  }
}

function routeIn<Routes extends object>(routes: Routes, name: string): Routes[keyof Routes] | undefined {
  return Object.hasOwn(routes, name) ? routes[name as keyof Routes] : undefined;
}

/** A proxy can send an empty body in chunks, so chunks count only with a type. */
function hasBody({ headers }: IncomingMessage): boolean {
  return Number(headers['content-length']) > 0 || ('transfer-encoding' in headers && 'content-type' in headers);
}

function noSuchRoute(): never {
  throw new Refused('not-found', 'The dashboard has no such route. After an upgrade, reload the page.');
}

function describe({ route, user }: ApiCall, { target }: Change<unknown>): string {
  return `${route} ${short(target)}${by(user)}`;
}

function by(user: string | undefined): string {
  return user === undefined ? '' : ` by the user ${short(user)}`;
}

/** Each string is cut, so that a long key cannot push the user and the result out of a log line. */
function short(value: unknown): string {
  return JSON.stringify(value, (_, each: unknown) => (typeof each === 'string' ? clip(each, 200) : each));
}
