import type { Broker, ConsumerConfig, ConsumerState } from '../../broker/broker.js';
import type { OwnStreamUse } from '../../core/needs/own-stream-needs.js';
import { type ConsumerPlan, consumersOn } from '../../core/topology/consumers.js';
import { redriveStream, redriveSubjectPrefix } from '../../core/topology/names.js';
import { NANOS_PER_MILLI, toNanos } from '../../util/duration.js';
import * as shape from '../../util/shape.js';
import { MessageStore, type LetterKind } from './message-store.js';
import { MessageWriter } from './message-writer.js';
import { HEAD_FIELDS, type Head, headOf, keyOf, type Original } from './letter-format.js';

/** The time in which a second operator's redrive of the same dead letter is recognised as a duplicate. */
const DUPLICATE_WINDOW = 3_600_000;

export interface RedriveHead extends Head {
  /** When the dead letter was written. */
  failedAt: string;
}

const REDRIVEN_LETTER: LetterKind = {
  name: 'redriven dead letter',
  shape: shape.object({ ...HEAD_FIELDS, failedAt: shape.date }),
  advice: () => 'Its message cannot run.',
};

/** A work queue of dead letters that are being redriven to their handlers, at the address `<consumer>.<key>`. */
export class RedriveStore {
  readonly box: MessageStore<RedriveHead>;
  private readonly writer: MessageWriter<RedriveHead>;

  constructor(
    private readonly broker: Broker,
    private readonly service: string,
  ) {
    this.box = new MessageStore(broker, redriveStream(service), redriveSubjectPrefix(service), REDRIVEN_LETTER, {
      retention: 'workqueue',
      duplicate_window: toNanos(DUPLICATE_WINDOW),
    });
    this.writer = new MessageWriter(broker, this.box);
  }

  get use(): OwnStreamUse {
    const { stream } = this.box;
    return {
      stream,
      purpose: 'redriven dead letters',
      isOnDemand: true,
      essentials: { max_age: 0 },
      access: {
        worker: ['read', 'delete', 'listConsumers'],
        operator: ['inspect', 'write', 'read', 'listConsumers'],
        'provisioning operator': ['manage'],
      },
      probes: [`$JS.API.STREAM.INFO.${stream.name}`],
    };
  }

  /** Returns the handler's consumer on this stream. It exists from the handler's first redrive on. */
  consumerOf(handler: string): Promise<ConsumerState | undefined> {
    return this.broker.consumer(this.box.stream.name, handler);
  }

  allConsumers(): Promise<ConsumerState[]> {
    return consumersOn(this.broker, this.box.stream.name);
  }

  /** Returns the plan for a handler's consumer on this stream, with the name and the limits of its main consumer. */
  plan(consumer: string, like: Pick<ConsumerConfig, 'ack_wait' | 'max_ack_pending'>): ConsumerPlan {
    const stream = this.box.stream.name;
    const filter = this.box.subject(`${consumer}.*`);
    const options = { ackWait: like.ack_wait! / NANOS_PER_MILLI };
    const defaultAckWindow = like.max_ack_pending;
    return { label: consumer, service: this.service, stream, name: consumer, filter, defaultAckWindow, options };
  }

  /** Returns true if the redrive is new, and false if another operator or an earlier try has added it. */
  async add(letter: RedriveHead, original: Original): Promise<boolean> {
    const head = { ...headOf(letter), generation: letter.generation + 1, failedAt: letter.failedAt };
    const key = keyOf(head);
    const id = `${key}.${head.failedAt}`;
    return (await this.writer.add(`${head.consumer}.${key}`, head, original, { whole: id, split: id })) !== undefined;
  }
}
