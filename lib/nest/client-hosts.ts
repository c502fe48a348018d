// `ClientsModule` creates a client with `new`, so nothing can be injected into it. Instead, on first use, the client
// looks for the running application that has it as a provider.
import type { ModulesContainer } from '@nestjs/core';
import { JetStreamConfigurationError } from '../core/errors.js';
import type { JetStreamPublisher } from '../features/publishing/publisher.js';
import { Requester } from '../features/requests/requester.js';
import type { Assembly } from '../create-engine.js';
import { sleep, systemClock } from '../util/clock.js';
import type { JetStreamServer } from './server.js';

/**
 * How long a client waits for its application. One that is used in a constructor may have to wait for the module's
 * options.
 */
const HOST_TIMEOUT = 10_000;
const HOST_POLL_INTERVAL = 10;

// The list is shared between copies of this package. Its references are weak, because tests create applications that
// they never close.
const SHARED = Symbol.for('nest-jetstream.client-hosts.v2');
const shared = ((globalThis as { [SHARED]?: { hosts: readonly WeakRef<ClientHost>[] } })[SHARED] ??= { hosts: [] });

/** @internal The parts of an application that its clients use. */
export class ClientHost {
  readonly requester: Requester;

  constructor(
    readonly assembly: Assembly,
    readonly publisher: JetStreamPublisher,
    readonly server: JetStreamServer,
    private readonly modules: ModulesContainer,
  ) {
    this.requester = new Requester(assembly.publishing);
    shared.hosts = [...shared.hosts.filter((host) => isOpen(host.deref())), new WeakRef(this)];
  }

  provides(client: object): boolean {
    return [...this.modules.values()].some(({ providers }) =>
      [...providers.values()].some(({ instance }) => instance === client),
    );
  }
}

/** @internal Finds and caches the application that a client belongs to. */
export class HostLink {
  private host: ClientHost | undefined;
  private searched: unknown;
  private search: Promise<ClientHost> | undefined;

  constructor(private readonly client: object) {}

  /**
   * The newest open application that provides the client. `ClientsModule.register` shares one client between all
   * applications that are created from its module.
   */
  get current(): ClientHost | undefined {
    if (isOpen(this.host) && this.searched === shared.hosts) return this.host;
    this.searched = shared.hosts;
    const providing = shared.hosts.map((host) => host.deref()).filter((host) => host?.provides(this.client));
    this.host = providing.findLast(isOpen) ?? providing.at(-1) ?? this.host;
    return this.host;
  }

  async find(): Promise<ClientHost> {
    return this.current ?? (this.search ??= this.wait().finally(() => (this.search = undefined)));
  }

  private async wait(): Promise<ClientHost> {
    for (const deadline = systemClock.now() + HOST_TIMEOUT; systemClock.now() < deadline;) {
      await sleep(systemClock, HOST_POLL_INTERVAL);
      if (this.current) return this.current;
    }
    throw new JetStreamConfigurationError(
      'This JetStreamClientProxy belongs to no application with a JetStreamModule, whose connection it would use. ' +
        'Import JetStreamModule.forRoot(), and inject the client or register it with ClientsModule.',
    );
  }
}

function isOpen(host: ClientHost | undefined): boolean {
  return host !== undefined && host.assembly.engine.status !== 'closed';
}
