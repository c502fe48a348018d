import { failedWith } from '../../broker/broker.js';
import type { CoreListener, CoreMessage, CoreRequest } from '../../broker/core.js';
import { decodeJson } from '../../core/delivery/json.js';
import type { Context } from '../../core/context.js';
import type { Engine } from '../../core/runtime/engine.js';
import { formatDuration } from '../../util/duration.js';
import { messageOf } from '../../util/error-text.js';
import { RequestError } from './request-error.js';
import { ackingStream, readReply, type Reply, SERVICE_ERROR, SERVICE_ERROR_CODE } from './wire.js';

export interface CallParts {
  readonly id: string;
  readonly subject: string;
  /** How long to wait for the first reply, and for each later one. */
  readonly timeout: number;
  deliver(this: void, reply: Reply): void;
  /** Called once, with the error if the request failed. */
  ended(this: void, error: unknown): void;
}

/** The calling side of one request. Its timeout starts when it is created. */
export class Call implements CoreListener {
  isOver = false;
  private hasStarted = false;
  private ackedBy: string | undefined = undefined;
  private stopTimer: (() => void) | undefined = undefined;
  private stopListening: (() => void) | undefined = undefined;

  constructor(
    private readonly context: Context,
    private readonly connection: Pick<Engine, 'ready' | 'isConnected' | 'backgroundStart'>,
    private readonly request: CallParts,
  ) {
    this.restartTimer();
  }

  start(message: Pick<CoreRequest, 'data' | 'headers'>): void {
    const { connection } = this;
    this.hasStarted = true;
    if (connection.isConnected) return this.ask(message);
    // A request needs no stream, so it does not wait for those of a start in the background.
    (connection.backgroundStart?.waitFor('connection', this.request.timeout) ?? connection.ready())
      .then(() => this.context.broker.core.whenConnected(this.request.timeout))
      .then(() => this.ask(message))
      .catch((error: unknown) => this.failed(error));
  }

  receive({ data, headers }: CoreMessage): void {
    if (headers?.has(SERVICE_ERROR)) {
      return this.fail('service-error', `${headers.get(SERVICE_ERROR)} (code ${headers.get(SERVICE_ERROR_CODE)})`);
    }
    let body: unknown;
    try {
      body = decodeJson(data);
    } catch (cause) {
      return this.fail('bad-reply', `its reply cannot be read. ${messageOf(cause)}`, cause);
    }
    const stream = ackingStream(body);
    if (stream !== undefined) {
      this.ackedBy = stream;
      return;
    }
    const reply = readReply(body, this.request.id);
    if (reply.isDisposed || reply.err) this.end(reply.err);
    else this.restartTimer();
    this.request.deliver(reply);
  }

  failed(error: unknown): void {
    if (failedWith(error, 'no-responders')) {
      return this.fail('no-responders', 'nothing is subscribed to it. Check the pattern, and that its service runs');
    }
    const code = failedWith(error, 'denied') ? 'denied' : failedWith(error, 'refused') ? 'invalid' : 'disconnected';
    this.fail(code, messageOf(error), error);
  }

  /** Ends the request with this error, unless it has ended. */
  reject(error: unknown): void {
    if (this.isOver) return;
    this.end(error);
    this.request.deliver({ err: error });
  }

  end(error?: unknown): void {
    if (this.isOver) return;
    this.isOver = true;
    this.stopTimer?.();
    this.stopListening?.();
    this.request.ended(error);
  }

  private ask({ data, headers }: Pick<CoreRequest, 'data' | 'headers'>): void {
    if (this.isOver) return;
    const { id, subject } = this.request;
    try {
      this.stopListening = this.context.broker.core.ask({ id, subject, data, headers }, this);
    } catch (error) {
      this.failed(error);
    }
  }

  private restartTimer(): void {
    this.stopTimer?.();
    this.stopTimer = this.context.clock.after(this.request.timeout, () => {
      const limit = formatDuration(this.request.timeout);
      if (!this.hasStarted) return this.fail('timeout', `its schema or an interceptor did not finish within ${limit}`);
      if (!this.stopListening) {
        const problem = this.connection.backgroundStart?.problemOf('connection');
        return this.fail(
          'disconnected',
          `there was no connection to NATS for ${limit}${problem ? ` (${problem})` : ''}`,
        );
      }
      const stored = this.ackedBy ? `. The stream ${this.ackedBy} holds this subject: for an event, use emit()` : '';
      this.fail('timeout', `no reply came within ${limit}${stored}`);
    });
  }

  private fail(code: RequestError['code'], reason: string, cause?: unknown): void {
    if (!this.isOver) this.reject(new RequestError(code, this.request.subject, reason, cause));
  }
}
