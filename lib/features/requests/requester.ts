import { randomUUID } from 'node:crypto';
import { headerBytes, headersFrom, type MessageHeaders } from '../../broker/headers.js';
import { decodeJson } from '../../core/delivery/json.js';
import { currentContext, runInContext } from '../../util/async-context.js';
import { messageOf, toError } from '../../util/error-text.js';
import { publishSubjectProblem } from '../../util/subject.js';
import { show } from '../../util/text.js';
import type { Contract } from '../contracts/contract.js';
import { isAboutPayload, validate } from '../contracts/validation.js';
import type { PublishingContext } from '../publishing/context.js';
import type { Outgoing } from '../publishing/outgoing.js';
import { Call } from './call.js';
import { RequestError } from './request-error.js';
import { type Reply, writeRequest } from './wire.js';

const MAX_PENDING = 100_000;

export interface OutgoingRequest {
  readonly pattern: unknown;
  readonly subject: string;
  readonly contract: Contract | undefined;
  readonly payload: unknown;
  readonly headers: MessageHeaders | undefined;
  /** How long to wait for the first reply, and for each later one. */
  readonly timeout: number;
}

/** Sends one application's requests. It never retries one, because its handler may have run. */
export class Requester {
  private pending = 0;

  constructor(private readonly context: PublishingContext) {}

  /** Passes each reply or failure to `deliver`, until the last one or until the returned function is called. */
  send(request: OutgoingRequest, deliver: (reply: Reply) => void): () => void {
    const { subject, pattern, payload, contract, timeout } = request;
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
    const { connection, interceptors, propagation, tracer } = this.context;
    const entries = new Map(request.headers);
    propagation.addTo(entries);
    const headers = headersFrom(entries);

    this.pending++;
    let onEnd: ((error: unknown) => void) | undefined;
    const ended = (error: unknown): void => {
      this.pending--;
      onEnd?.(error);
    };
    // Replies continue in the caller's async context, so that what an operator such as `switchMap` sends inherits it.
    const caller = currentContext();
    const toCaller = (reply: Reply): void => runInContext(caller, () => deliver(reply));
    const call = new Call(this.context, connection, { id, subject, timeout, deliver: toCaller, ended });
    const start = (final: MessageHeaders): void =>
      call.start({ data, headers: final.keys().length > 0 ? final : undefined });
    if (contract || tracer || !interceptors.isEmpty) {
      const ask = (message: Outgoing): Promise<void> =>
        new Promise((resolve, reject) => {
          if (call.isOver) throw new RequestError('timeout', subject, 'its caller stopped waiting before it was sent');
          onEnd = (error) => (error ? reject(toError(error)) : resolve());
          start(message.headers);
        });
      const size = data.length + headerBytes(headers);
      const message = { subject, id, idIsOurs: true, data, headers, size, payload };
      this.prepare(message, contract, ask).catch((error: unknown) => call.reject(toError(error)));
    } else start(headers);
    return () => call.end();
  }

  /** Takes the request through its contract, the interceptors and its span. `ask` settles when the request has ended. */
  private async prepare(
    message: Outgoing,
    contract: Contract | undefined,
    ask: (message: Outgoing) => Promise<void>,
  ): Promise<void> {
    const { interceptors, tracer } = this.context;
    try {
      if (contract) await validate(contract, (decodeJson(message.data) as { data?: unknown }).data);
    } catch (cause) {
      throw isAboutPayload(cause) ? new RequestError('invalid', message.subject, messageOf(cause), cause) : cause;
    }
    return interceptors.around(
      'request',
      message,
      (final) => (tracer ? tracer.request(final, contract?.template, ask) : ask(final)),
      (reason) => new RequestError('invalid', message.subject, reason),
    );
  }
}
