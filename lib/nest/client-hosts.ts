// `ClientsModule` makes a client with `new`, so nothing can be injected into it. Instead, at its first use it looks for
// the running application that has it as a provider.
import type { ModulesContainer } from '@nestjs/core';
import { JetStreamConfigurationError } from '../core/errors.js';
import type { JetStreamPublisher } from '../features/publishing/publisher.js';
import { Requester } from '../features/requests/requester.js';
import type { Assembly } from '../create-engine.js';
import { sleep, systemClock } from '../util/clock.js';
import type { JetStreamServer } from './server.js';

/** A client that is used in a constructor may have to wait for the module's options. */
const PATIENCE = 10_000;
const PAUSE = 10;

// Shared between copies of this package. Weak, as tests make applications that they never close.
const SHARED = Symbol.for('nest-jetstream.client-hosts.v2');
const shared = ((globalThis as { [SHARED]?: { hosts: readonly WeakRef<ClientHost>[] } })[SHARED] ??= { hosts: [] });

/** @internal What an application lends to its clients. */
export class ClientHost {
  readonly requester: Requester;

  constructor(
    readonly assembly: Assembly,
    readonly publisher: JetStreamPublisher,
    readonly server: JetStreamServer,
    private readonly modules: ModulesContainer,
  ) {
    this.requester = new Requester(assembly.context, assembly.engine);
    const open = shared.hosts.filter((host) => host.deref() && host.deref()?.assembly.engine.status !== 'closed');
    shared.hosts = [...open, new WeakRef(this)];
  }

  provides(client: object): boolean {
    return [...this.modules.values()].some(({ providers }) =>
      [...providers.values()].some(({ instance }) => instance === client),
    );
  }
}

/** @internal One client's way to its application. */
export class HostLink {
  private host: ClientHost | undefined;
  private searched: unknown;
  private search: Promise<ClientHost> | undefined;

  constructor(private readonly client: object) {}

  /** `ClientsModule.register` gives one client to every application made of its module, so the newest has it. */
  get current(): ClientHost | undefined {
    if (this.host && this.searched === shared.hosts) return this.host;
    this.searched = shared.hosts;
    return (this.host = shared.hosts.findLast((host) => host.deref()?.provides(this.client))?.deref() ?? this.host);
  }

  async find(): Promise<ClientHost> {
    return this.current ?? (this.search ??= this.wait().finally(() => (this.search = undefined)));
  }

  private async wait(): Promise<ClientHost> {
    for (const deadline = systemClock.now() + PATIENCE; systemClock.now() < deadline;) {
      await sleep(systemClock, PAUSE);
      if (this.current) return this.current;
    }
    throw new JetStreamConfigurationError(
      'This JetStreamClientProxy belongs to no application with a JetStreamModule, whose connection it would use. ' +
        'Import JetStreamModule.forRoot(), and inject the client or register it with ClientsModule.',
    );
  }
}
