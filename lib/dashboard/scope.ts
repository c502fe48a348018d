import { JetStreamAdmin } from '../admin/admin.js';
import { Peers } from '../admin/peers.js';
import { serviceNames } from '../admin/services.js';
import type { Assembly } from '../create-engine.js';
import { Refused } from './refusal.js';

export interface Service {
  readonly admin: JetStreamAdmin;
  readonly assembly: Assembly;
}

/** The services that a dashboard may show: that of its connection, or all of the account. */
export class Scope {
  /** An admin is kept as long as its assembly, because it caches an index of the dead letters. */
  private readonly admins = new WeakMap<Assembly, JetStreamAdmin>();
  private readonly peers: Peers | undefined;

  constructor(
    private readonly host: Assembly,
    extent: 'service' | 'account',
  ) {
    this.peers = extent === 'account' ? new Peers(host) : undefined;
  }

  async names(): Promise<string[]> {
    return this.peers ? serviceNames(this.connected().assembly.context.broker) : [this.host.settings.service];
  }

  /** Returns the connection's own service. It refuses at once during an outage, when a request to NATS would wait. */
  connected(): Service {
    if (!this.host.engine.isConnected) throw new Refused('unavailable', 'NATS is disconnected.');
    return this.serviceOf(this.host);
  }

  async find(name: string): Promise<Service> {
    const { service } = this.host.settings;
    if (!this.peers && name !== service) {
      throw new Refused('not-found', `This dashboard shows only the service ${service}.`);
    }
    const own = this.connected();
    if (!this.peers) return own;
    const peer = await this.peers.of(name);
    // Without this check, a mistyped service would look healthy.
    if (await peer.context.broker.stream(peer.control.stream.name)) return this.serviceOf(peer);
    throw new Refused('not-found', `No service ${name} has started with a handler in this NATS account.`);
  }

  private serviceOf(assembly: Assembly): Service {
    const admin = this.admins.get(assembly) ?? new JetStreamAdmin(assembly);
    this.admins.set(assembly, admin);
    return { admin, assembly };
  }
}
