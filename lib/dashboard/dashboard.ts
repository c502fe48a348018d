import type { IncomingMessage, ServerResponse } from 'node:http';
import { escaped } from '../cli/output.js';
import type { Log } from '../core/logging/notifier.js';
import type { Assembly } from '../create-engine.js';
import { finishesWithin, systemClock } from '../util/clock.js';
import { messageOf } from '../util/error-text.js';
import { clip } from '../util/text.js';
import { type ApiCall, byUser, short } from './api-call.js';
import { ChangeRunner } from './change-runner.js';
import { CHANGES, LONG_CHANGES } from './changes.js';
import { refuseCrossSite } from './cross-site.js';
import { PAGE_HEADER, type StatusReading } from './protocol.js';
import { invalid } from './query.js';
import { readRoutes, type ReadRoutes } from './reads.js';
import type { DashboardRedact } from './redaction/data.js';
import { Redactor } from './redaction/redactor.js';
import { Refused, shownRefusal, statusOf } from './refusal.js';
import { sendJson } from './responses.js';
import { Scope } from './scope.js';

/** How long a shutdown waits for the open requests, before it cuts their connections. */
const CLOSE_TIMEOUT = 3000;
const MAX_LOG_LENGTH = 2000;

export interface DashboardSettings {
  readonly extent: 'service' | 'account';
  readonly readOnly: boolean;
  readonly redact: DashboardRedact | undefined;
  readonly log: Log;
}

/** Checks the page's requests, and passes each to its route. Its caller has authenticated them. */
export class Dashboard {
  private readonly redactor: Redactor;
  private readonly reads: ReadRoutes;
  private readonly changes: ChangeRunner;
  /** Each promise resolves when the work has ended and the response has closed. */
  private readonly open = new Map<ServerResponse, Promise<unknown>>();
  private isClosed = false;

  constructor(
    private readonly host: Assembly,
    private readonly settings: DashboardSettings,
  ) {
    const scope = new Scope(host, settings.extent);
    /** The running read of each service's status, which concurrent requests share. */
    const statusReads = new Map<string, Promise<StatusReading>>();
    this.redactor = new Redactor(settings.redact, (line) => this.log('error', line));
    this.reads = readRoutes(scope, this.redactor, settings.readOnly, statusReads);
    this.changes = new ChangeRunner({
      scope,
      redactor: this.redactor,
      log: (level, line) => this.log(level, line),
      refuseIfClosing: () => this.refuseIfClosing(),
      // A read that began before the change may not show it.
      onChanged: (service) => statusReads.delete(service),
    });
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
    const { route, request } = call;
    const long = routeIn(LONG_CHANGES, route);
    const parse = long ?? routeIn(CHANGES, route) ?? noSuchRoute();
    if (!(PAGE_HEADER in request.headers)) throw new Refused('cross-site', `A change needs the header ${PAGE_HEADER}.`);
    if (this.settings.readOnly) throw new Refused('read-only', 'This dashboard is read-only.');
    // A filter in a body would be ignored, and so would widen the change.
    if (hasBody(request)) invalid('A change takes its parameters in the query string, and has no body.');
    return long ? this.changes.runLong(call, long(query)) : this.changes.run(call, parse(query));
  }

  private async refuse(call: ApiCall, error: unknown): Promise<void> {
    const { route, request, response } = call;
    const refusal = await shownRefusal(this.redactor, error);
    if (refusal.code === 'failed' && !(error instanceof Refused)) {
      this.log('error', `The request for ${route} failed: ${messageOf(error)}`);
    }
    if (request.method === 'POST' && statusOf(refusal.code) === 403) {
      this.log('warn', `${short(route)}${byUser(call)} was refused: ${refusal.message}`);
    }
    sendJson(response, statusOf(refusal.code), { error: refusal });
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
