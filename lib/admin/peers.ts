import type { Broker } from '../broker/broker.js';
import { type Assembly, createEngine } from '../create-engine.js';
import { toSettings } from '../options/module-options.js';

/** When this many peers are kept, the one that was used longest ago is dropped. */
const MAX_PEERS = 256;

/** Reads and operates other services through one service's connection. A peer has no handlers, and creates nothing. */
export class Peers {
  private readonly peers = new Map<string, Promise<Assembly>>();

  constructor(private readonly host: Assembly) {}

  /** Returns the host itself for the host's service. The host must be connected. */
  of(service: string): Promise<Assembly> {
    if (service === this.host.settings.service) return Promise.resolve(this.host);
    const peer = this.peers.get(service) ?? this.create(service);
    this.peers.delete(service);
    this.peers.set(service, peer);
    if (this.peers.size > MAX_PEERS) this.peers.delete(this.peers.keys().next().value!);
    return peer;
  }

  private create(service: string): Promise<Assembly> {
    const { broker, clock, timings } = this.host.context;
    const settings = toSettings({ service, jetstream: broker.address, telemetry: false });
    return createEngine(settings, { broker: borrowed(broker), clock, timings, log: this.host.log });
  }
}

/** Returns the broker without the calls that belong to its owner. */
function borrowed(broker: Broker): Broker {
  const nothing = (): Promise<void> => Promise.resolve();
  const ownersCalls: Partial<Broker> = { connect: nothing, close: nothing, onStorageFull: undefined };
  return new Proxy(broker, {
    get(target, name: keyof Broker) {
      const member = Reflect.get(Object.hasOwn(ownersCalls, name) ? ownersCalls : target, name) as unknown;
      return typeof member === 'function' ? (member.bind(target) as unknown) : member;
    },
  });
}
