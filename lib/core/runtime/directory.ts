import { show } from '../../util/text.js';
import type { Context } from '../context.js';
import { JetStreamAdminError } from '../errors.js';
import type { ConsumerRecord, ControlStore } from '../storage/control-store.js';
import { ownConsumer } from '../topology/consumers.js';
import type { ConsumerKind, Lag, Located, ReadyHandler } from './consumer-kind.js';
import type { Feature } from './feature.js';
import type { Route } from './route.js';

/** Finds a handler's kind, and its consumers on the server. It needs no handler code, so the CLI can use it too. */
export class ConsumerDirectory {
  constructor(
    private readonly context: Context,
    private readonly features: readonly Feature[],
    private readonly control: ControlStore,
    private readonly defaultKind: ConsumerKind,
  ) {}

  kindOf(route: Route): ConsumerKind {
    return this.features.find(({ kind }) => kind?.claims(route))?.kind ?? this.defaultKind;
  }

  async locate(record: ConsumerRecord): Promise<Located> {
    // This process may lack the kind's feature, as the CLI lacks SQL. Such a handler has one ordinary consumer.
    const kind = this.features.find((each) => each.kind?.name === record.kind)?.kind ?? this.defaultKind;
    return { ...record, kind, states: await (kind.locate?.(record) ?? ownConsumer(this.context.broker, record)) };
  }

  async readLag(handler: ReadyHandler): Promise<Lag | undefined> {
    return handler.kind.readLag ? handler.kind.readLag(handler) : (await this.locate(handler.record)).states[0];
  }

  /** @throws JetStreamAdminError unless the service has, or had, a handler with that consumer. */
  async recordOf(consumer: string): Promise<ConsumerRecord> {
    const record = await this.control.consumer(consumer);
    if (record) return record;
    const names = (await this.control.allConsumers()).map((each) => each.consumer).sort();
    const known = names.length > 0 ? `Its consumers are: ${names.join(', ')}.` : 'It has never started with a handler.';
    throw new JetStreamAdminError(
      'not-found',
      `The service ${this.context.settings.service} has no consumer ${show(consumer)}. ${known}`,
    );
  }

  /** @throws JetStreamAdminError unless the consumer exists, and an operator can redrive, reset or pause it. */
  async findOperable(consumer: string): Promise<Located> {
    const located = await this.locate(await this.recordOf(consumer));
    const refusal = located.kind.whyNotOperable?.(consumer);
    if (refusal) throw new JetStreamAdminError('unsupported', refusal);
    if (located.states.length > 0) return located;
    throw new JetStreamAdminError(
      'not-found',
      `The consumer ${consumer} has been deleted. Start its handler to recreate it.`,
    );
  }
}
