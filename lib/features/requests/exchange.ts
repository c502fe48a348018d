import { concatMap, isObservable, type Observable, of, Subscription } from 'rxjs';
import type { CoreMessage, CoreMessaging } from '../../broker/core.js';
import { headersFrom, type MessageHeaders } from '../../broker/headers.js';
import { messageOf, toError } from '../../util/error-text.js';
import { printable } from '../../util/text.js';
import { unpack } from './record.js';
import { type Request, SERVICE_ERROR, SERVICE_ERROR_CODE, writeReply } from './wire.js';

const INTERNAL = 'Internal server error';
const MAX_HEADER_LENGTH = 200;

/** The serving side of one request. It sends the replies, and makes sure that nothing follows the last one. */
export class Exchange {
  isOver = false;
  /** The code of the error reply, if the request failed. */
  errorCode: number | undefined = undefined;
  onOver: (() => void) | undefined = undefined;
  /** The latest value, as JSON. It is held back briefly, so that it can share a message with the end of the replies. */
  private held: string | undefined = undefined;
  private heldHeaders: MessageHeaders | undefined = undefined;
  private subscription: Subscription | undefined = undefined;

  constructor(
    private readonly core: CoreMessaging,
    readonly message: CoreMessage,
    readonly request: Request,
    private readonly report: (error: Error, subject: string) => void,
  ) {}

  /** Replies with the result of Nest's pipeline. Returns a promise if the result is an Observable. */
  answer(result: unknown): Promise<void> | undefined {
    if (this.isOver) return undefined;
    if (!isObservable(result)) {
      this.hold(result);
      this.complete();
      return undefined;
    }
    return new Promise((resolve) => {
      const subscription = new Subscription(resolve);
      this.subscription = subscription;
      subscription.add(
        flatten(result).subscribe({
          next: (value) => this.next(value),
          error: (error: unknown) => (error ? this.fail(error, 500) : this.refuse(500, INTERNAL)),
          complete: () => this.complete(),
        }),
      );
    });
  }

  /** Sends an error reply from the transport itself, in the same format as Nest's. */
  refuse(code: number, message: string): void {
    this.fail({ status: 'error', message }, code);
  }

  /**
   * Reports an error that no filter has handled, and sends a generic reply, because the caller must not see its
   * details.
   */
  crash(error: unknown): void {
    this.report(toError(error), this.message.subject);
    this.refuse(500, INTERNAL);
  }

  private next(value: unknown): void {
    this.release();
    this.hold(value);
    if (this.request.id === undefined || this.held === undefined) return;
    void Promise.resolve().then(() => this.release());
  }

  private hold(value: unknown): void {
    if (this.isOver || this.message.reply === '') return;
    try {
      const { payload, headers } = unpack(value);
      this.held = JSON.stringify(payload);
      this.heldHeaders = headers;
    } catch (error) {
      this.unsendable(error);
    }
  }

  /** Sends the held value. A caller without Nest's envelope reads only one reply, so it gets only the last value. */
  private release(): void {
    const { held, request } = this;
    if (held === undefined || request.id === undefined || this.isOver) return;
    this.held = undefined;
    this.send(writeReply(request.id, 'response', held, false), this.heldHeaders);
  }

  private complete(): void {
    const { held, request } = this;
    this.held = undefined;
    const data = request.id === undefined ? Buffer.from(held ?? '') : writeReply(request.id, 'response', held, true);
    this.send(data, this.heldHeaders);
    this.end();
  }

  private fail(error: unknown, code: number): void {
    if (!this.isOver) this.errorCode = code;
    this.release();
    const { id } = this.request;
    try {
      const json = JSON.stringify(error);
      if (id !== undefined) this.send(writeReply(id, 'err', json, true));
      else this.send(Buffer.from(json), errorHeaders(error, code));
    } catch (cause) {
      this.unsendable(cause);
    }
    this.end();
  }

  private send(data: Uint8Array, headers?: MessageHeaders): void {
    if (this.isOver || this.message.reply === '') return;
    try {
      this.core.reply(this.message.reply, data, headers);
    } catch (error) {
      this.unsendable(error);
    }
  }

  private unsendable(cause: unknown): void {
    const { subject, reply } = this.message;
    const { id } = this.request;
    const error = { status: 'error', message: 'The reply could not be sent' };
    const json = JSON.stringify(error);
    this.errorCode = 500;
    let consequence = 'The caller got an error';
    try {
      if (id !== undefined) this.core.reply(reply, writeReply(id, 'err', json, true));
      else this.core.reply(reply, Buffer.from(json), errorHeaders(error, 500));
    } catch {
      consequence = 'The caller will time out';
    }
    this.report(
      new Error(`A reply on ${subject} could not be sent: ${messageOf(cause)}. ${consequence}.`, { cause }),
      subject,
    );
    this.end();
  }

  private end(): void {
    if (this.isOver) return;
    this.isOver = true;
    this.onOver?.();
    try {
      this.subscription?.unsubscribe();
    } catch (error) {
      this.report(toError(error), this.message.subject);
    }
  }
}

/** Flattens nested Observables, because an async filter behind an interceptor emits its Observable as a value. */
function flatten(values: Observable<unknown>): Observable<unknown> {
  return values.pipe(concatMap((value) => (isObservable(value) ? flatten(value) : of(value))));
}

function errorHeaders(error: unknown, code: number): MessageHeaders {
  return headersFrom([
    [SERVICE_ERROR, [printable(messageOf(error).slice(0, MAX_HEADER_LENGTH)) || INTERNAL]],
    [SERVICE_ERROR_CODE, [String(code)]],
  ]);
}
