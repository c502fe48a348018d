import { randomUUID } from 'node:crypto';
import { setTimeout as wait } from 'node:timers/promises';
import { BrokerError } from '../../broker/broker.js';
import { KeyValue, type RecordKind } from '../../broker/key-value.js';
import { pauseAfter } from '../../util/clock.js';
import { messageOf } from '../../util/error-text.js';
import { Loop } from '../../util/loop.js';
import * as shape from '../../util/shape.js';
import { withoutPasswords } from '../../util/text.js';
import type { Context } from '../context.js';
import type { ServerClock } from '../storage/server-clock.js';
import { attemptsBucket, redriveNudgeSubject } from '../topology/names.js';
import type { Position } from './attempt-store.js';

/** How long an operator waits for a worker to take a request, and then again for its answer. */
export const ANSWER_WAIT = 5000;
/** A request that is older than this has lost its operator, and is removed. */
const REQUEST_LIFETIME = 30_000;
const MAX_ERROR_LENGTH = 500;
/** An answer takes several round trips, and that of a staged handler also takes a connection to the database. */
const ANSWERS_AT_ONCE = 4;

/** A retry that only a worker can start. */
export interface RetryTarget extends Pick<Position, 'consumer' | 'sequence'> {
  /** Unless the message is staged: its attempt record, so that the request cannot end a later wait. */
  readonly attempts?: Pick<Position, 'stream' | 'storedAt'> & { readonly revision: number };
}

/** The waits of one handler that this worker can end. */
export interface Waits {
  has(target: RetryTarget): boolean;
  /** Returns false if the message is not waiting. */
  end(target: RetryTarget): Promise<boolean>;
}

interface RetryRequest extends RetryTarget {
  readonly v: 1;
  readonly state: 'open' | 'taken' | 'ended' | 'not-waiting' | 'failed';
  readonly error?: string;
}

const RETRY_REQUEST: RecordKind = {
  name: 'request for a retry',
  shape: shape.object({
    consumer: shape.text,
    sequence: shape.count,
    attempts: shape.optional(shape.object({ stream: shape.text, storedAt: shape.text, revision: shape.count })),
    state: shape.text,
    error: shape.optional(shape.text),
  }),
  advice: () => 'It is ignored, and then removed. There is nothing to do.',
};

/**
 * Carries an operator's request to end a wait to the worker that can, and the answer back. A request is a record in the
 * attempts bucket. A worker takes it with compare-and-set, so it is carried out once at most, and never after the
 * operator has withdrawn it.
 */
export class RetryRequests {
  private readonly bucket: KeyValue<RetryRequest>;
  private readonly served = new Map<string, Waits>();
  private readonly answering = new Set<Promise<unknown>>();
  private readonly loop: Loop;
  private readonly nudge: string;

  constructor(
    private readonly context: Context,
    private readonly serverClock: ServerClock,
  ) {
    const { broker, clock, notifier, settings } = context;
    const report = (error: Error): void => notifier.report(error, { source: 'attempts' });
    this.nudge = redriveNudgeSubject(settings.service);
    this.bucket = new KeyValue(broker, attemptsBucket(settings.service), RETRY_REQUEST, report);
    // A failed pass is not repeated, because an operator who still waits sends the next nudge.
    const pass = (): Promise<void> => this.answerAll().catch((cause: unknown) => this.failed(cause));
    this.loop = new Loop(clock, () => pass().then(() => Infinity), report);
  }

  serve(consumer: string, waits: Waits): void {
    this.served.set(consumer, waits);
  }

  /** Looks for requests that this worker can answer. */
  check(): void {
    if (this.served.size > 0 && !this.context.shutdown.draining.aborted) this.loop.wake();
  }

  /** Returns whether a worker ended the wait, or `undefined` if none took the request in time, or while `isWanted`. */
  async ask(target: RetryTarget, isWanted?: () => Promise<boolean>): Promise<boolean | undefined> {
    // A refused nudge would look like a service with no worker.
    if (!(await this.context.broker.mayPublish(this.nudge))) {
      throw new BrokerError('denied', `the NATS user lacks the permission to publish to ${this.nudge}`);
    }
    const key = `request.${randomUUID()}`;
    const open = await this.bucket.put(key, { v: 1, ...target, state: 'open' });
    await this.whileIn('open', key, isWanted);
    // This withdraws the request. It removes nothing if a worker has taken it, because that made a new revision.
    await this.bucket.remove(open);
    const answer = await this.whileIn('taken', key);
    if (!answer) return undefined;
    await this.bucket.remove(answer.revision);
    const { state, error = 'it did not answer in time' } = answer.request;
    if (state === 'ended' || state === 'not-waiting') return state === 'ended';
    throw new Error(`A worker of ${target.consumer} took the request, but the retry may still be waiting: ${error}.`);
  }

  /** Returns the request once it has left that state, or is no longer wanted, or else after `ANSWER_WAIT`. */
  private async whileIn(
    state: RetryRequest['state'],
    key: string,
    isWanted = (): Promise<boolean> => Promise.resolve(true),
  ): Promise<{ request: RetryRequest; revision: number } | undefined> {
    for (let tries = 1, waited = 0; ; tries++) {
      const entry = await this.bucket.get(key);
      if (!entry?.value) return undefined;
      if (entry.value.state !== state || waited >= ANSWER_WAIT || !(await isWanted()))
        return { request: entry.value, revision: entry.revision };
      // The nudge is repeated, because it can be lost, or arrive while the message's partition changes its owner.
      if (state === 'open') this.context.broker.signal(this.nudge);
      const pause = pauseAfter(tries);
      waited += pause;
      // The pause is in real time, because the clock of the test harness stands still.
      await wait(pause);
    }
  }

  private async answerAll(): Promise<void> {
    for await (const { key, value: request, revision, writtenAt } of this.bucket.all('request.*')) {
      if (this.context.shutdown.draining.aborted) return;
      if ((await this.serverClock.now()) - writtenAt > REQUEST_LIFETIME) await this.bucket.remove(revision);
      else if (request?.state === 'open') {
        const answer: Promise<unknown> = this.answer(key, request, revision)
          .catch((cause: unknown) => this.failed(cause))
          .finally(() => this.answering.delete(answer));
        if (this.answering.add(answer).size >= ANSWERS_AT_ONCE) await Promise.race(this.answering);
      }
    }
  }

  private async answer(key: string, request: RetryRequest, revision: number): Promise<void> {
    const waits = this.served.get(request.consumer);
    if (!waits?.has(request)) return;
    const taken = await this.bucket.replace(key, { ...request, state: 'taken' }, revision);
    if (taken === undefined) return;
    const answer = await waits.end(request).then(
      (hasEnded) => ({ state: hasEnded ? ('ended' as const) : ('not-waiting' as const) }),
      (error: unknown) => ({
        state: 'failed' as const,
        error: withoutPasswords(messageOf(error)).slice(0, MAX_ERROR_LENGTH),
      }),
    );
    await this.bucket.replace(key, { ...request, ...answer }, taken);
  }

  private failed(cause: unknown): void {
    const error = new Error(`An operator's request for a retry failed: ${messageOf(cause)}.`, { cause });
    this.context.notifier.report(error, { source: 'attempts' });
  }
}
