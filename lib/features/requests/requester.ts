import { randomUUID } from 'node:crypto';
import { failedWith } from '../../broker/broker.js';
import type { CoreListener, CoreMessage } from '../../broker/core.js';
import type { MessageHeaders } from '../../broker/headers.js';
import { decodeJson } from '../../core/delivery/json.js';
import type { Context } from '../../core/context.js';
import type { Engine } from '../../core/runtime/engine.js';
import { formatDuration } from '../../util/duration.js';
import { messageOf } from '../../util/error-text.js';
import { publishSubjectProblem } from '../../util/subject.js';
import { show } from '../../util/text.js';
import { RequestError } from './request-error.js';
import { ackingStream, readReply, type Reply, SERVICE_ERROR, SERVICE_ERROR_CODE, writeRequest } from './wire.js';

const MAX_PENDING = 100_000;

type Connection = Pick<Engine, 'ready' | 'isConnected' | 'backgroundStart'>;

export interface OutgoingRequest {
  readonly pattern: unknown;
  readonly subject: string;
  readonly payload: unknown;
  readonly headers: MessageHeaders | undefined;
  /** How long to wait for the first reply, and for each later one. */
  readonly timeout: number;
}

/** Sends one application's requests. It never retries one, because its handler may have run. */
export class Requester {
  private pending = 0;

  constructor(
    private readonly context: Context,
    private readonly connection: Connection,
  ) {}

  /** Passes each reply or failure to `deliver`, until the last one or until the returned function is called. */
  send(request: OutgoingRequest, deliver: (reply: Reply) => void): () => void {
    const { subject, pattern, payload } = request;
    const problem = publishSubjectProblem(subject);
    if (problem) throw new RequestError('invalid', show(subject), `the subject is invalid, as ${problem}`);
    if (this.pending >= MAX_PENDING)
      throw new RequestError('overloaded', subject, `${MAX_PENDING} are waiting already`);
    const id = randomUUID();
    let data: Uint8Array;
    try {
      data = writeRequest(pattern, payload, id);
    } catch (cause) {
      throw new RequestError('invalid', subject, messageOf(cause), cause);
    }
    this.pending++;
    const call = new Call(this.context, this.connection, request, id, deliver, () => this.pending--);
    call.start(data);
    return () => call.end();
  }
}

/** The calling side of one request. */
class Call implements CoreListener {
  private isOver = false;
  private ackedBy: string | undefined = undefined;
  private stopTimer: (() => void) | undefined = undefined;
  private stopListening: (() => void) | undefined = undefined;

  constructor(
    private readonly context: Context,
    private readonly connection: Connection,
    private readonly request: OutgoingRequest,
    private readonly id: string,
    private readonly deliver: (reply: Reply) => void,
    private readonly onEnd: () => void,
  ) {}

  start(data: Uint8Array): void {
    const { connection } = this;
    this.restartTimer();
    if (connection.isConnected) return this.ask(data);
    // A request needs no stream, so it does not wait for those of a start in the background.
    (connection.backgroundStart?.waitFor('connection', this.request.timeout) ?? connection.ready())
      .then(() => this.context.broker.core.whenConnected(this.request.timeout))
      .then(() => this.ask(data))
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
    const reply = readReply(body, this.id);
    if (reply.isDisposed || reply.err) this.end();
    else this.restartTimer();
    this.deliver(reply);
  }

  failed(error: unknown): void {
    if (failedWith(error, 'no-responders')) {
      return this.fail('no-responders', 'nothing is subscribed to it. Check the pattern, and that its service runs');
    }
    const code = failedWith(error, 'denied') ? 'denied' : failedWith(error, 'refused') ? 'invalid' : 'disconnected';
    this.fail(code, messageOf(error), error);
  }

  end(): void {
    if (this.isOver) return;
    this.isOver = true;
    this.stopTimer?.();
    this.stopListening?.();
    this.onEnd();
  }

  private ask(data: Uint8Array): void {
    if (this.isOver) return;
    const { subject, headers } = this.request;
    try {
      this.stopListening = this.context.broker.core.ask({ id: this.id, subject, data, headers }, this);
    } catch (error) {
      this.failed(error);
    }
  }

  private restartTimer(): void {
    this.stopTimer?.();
    this.stopTimer = this.context.clock.after(this.request.timeout, () => {
      const limit = formatDuration(this.request.timeout);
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
    if (this.isOver) return;
    this.end();
    this.deliver({ err: new RequestError(code, this.request.subject, reason, cause) });
  }
}
