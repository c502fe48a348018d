import { BrokerError, type Message, type PublishAck, type StreamState } from '../broker/broker.js';
import type { MessageHeaders } from '../broker/headers.js';
import { DELAYED_ID, SCHEDULE_TARGET } from '../broker/timing-headers.js';
import type { Settings } from '../core/config/settings.js';
import { isCarrier, isOwnSubject } from '../core/topology/names.js';
import { originalSubject } from '../features/ordering/layout.js';
import type { Faults } from './faults.js';
import type { HarnessServer } from './harness-server.js';
import { MemoryBroker } from './memory/memory-broker.js';
import type { MemoryConsumer } from './memory/memory-consumer.js';
import { isPartitioned } from './redelivery.js';

/** One service's connection to a `HarnessServer`. It applies the service's faults, and finds the stand-in streams. */
export class HarnessBroker extends MemoryBroker<HarnessServer> {
  readonly service: string;
  onAckLost: () => void = () => {};
  private readonly declared: ReadonlySet<string>;
  /** The ids of the timers that the test itself is setting. */
  private readonly exempt = new Set<string>();

  constructor({ service, streams }: Settings, findServer: () => HarnessServer) {
    super(findServer);
    this.service = service;
    this.declared = new Set(streams.map(({ name }) => name));
  }

  get faults(): Faults {
    return this.server.faultsOf(this.service);
  }

  override losesAck = ({ stream }: MemoryConsumer, { subject }: Message): boolean => {
    const loses = this.faults.take('lost-ack', isPartitioned(stream) ? originalSubject(subject) : subject);
    if (loses) this.onAckLost();
    return loses;
  };

  /** A stand-in is hidden from the service that declares the stream, so that the service creates it as in production. */
  override stream(name: string): Promise<StreamState | undefined> {
    return this.answer((server) =>
      this.declared.has(name) && server.standIns.has(name) ? undefined : server.standIns.stateOf(name),
    );
  }

  override streamsFor(filter: string): Promise<string[]> {
    return this.answer(({ standIns }) => standIns.streamsFor(this.service, filter));
  }

  /** Runs the publish of the timer with this id as another service would. */
  async withoutFaults<T>(id: string, work: () => Promise<T>): Promise<T> {
    this.exempt.add(id);
    try {
      return await work();
    } finally {
      this.exempt.delete(id);
    }
  }

  override publish(subject: string, data: Uint8Array, headers?: MessageHeaders): Promise<PublishAck> {
    const target = (isCarrier(subject) && headers?.get(SCHEDULE_TARGET)) || subject;
    const isExempt = isOwnSubject(target) || this.exempt.has(headers?.get(DELAYED_ID) ?? '');
    if (!isExempt && this.faults.take('failed-publish', target)) {
      return Promise.reject(new BrokerError('refused', 'the test harness was told to fail this publish'));
    }
    return super.publish(subject, data, headers);
  }
}
