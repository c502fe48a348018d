import { type DynamicModule, type FactoryProvider, type InjectionToken, Module, type Provider } from '@nestjs/common';
import { JetStreamAdmin } from '../admin/admin.js';
import { JetStreamHealthIndicator } from '../admin/health.js';
import { type JetStreamModuleOptions, toSettings } from '../options/module-options.js';
import { JetStreamConfigurationError, refuseIfAny } from '../core/errors.js';
import { JetStreamPublisher } from '../features/publishing/publisher.js';
import * as check from '../util/check.js';
import type { Clock } from '../util/clock.js';
import { type JetStreamModuleAsyncOptions, optionProviders } from './async-options.js';
import { nestLog } from './logger.js';
import type { JetStreamServer } from './server.js';
import { CLOCK, NEW_BROKER, type NewBroker, SERVER, TIMINGS } from './tokens.js';
import type { Timings } from '../core/config/timings.js';
import { type Assembly, createEngine } from '../create-engine.js';

const PROVIDED = [JetStreamPublisher, JetStreamAdmin, JetStreamHealthIndicator];

/** @internal The providers that every connection has, named or not. */
export function connectionProviders(
  assemblyToken: symbol,
  tokenFor: (type: (typeof PROVIDED)[number]) => InjectionToken,
): FactoryProvider[] {
  const provider = (type: (typeof PROVIDED)[number], useFactory: (assembly: Assembly) => object): FactoryProvider => ({
    provide: tokenFor(type),
    inject: [assemblyToken],
    useFactory,
  });
  return [
    provider(JetStreamPublisher, ({ publishing }) => new JetStreamPublisher(publishing)),
    provider(JetStreamAdmin, (assembly) => new JetStreamAdmin(assembly)),
    provider(JetStreamHealthIndicator, (assembly) => new JetStreamHealthIndicator(assembly)),
  ];
}

/**
 * Returns the injection token of a named connection's publisher, admin or health indicator.
 *
 * @example
 * constructor(@Inject(jetStreamToken(JetStreamPublisher, 'eu')) private readonly eu: JetStreamPublisher) {}
 */
export function jetStreamToken(
  provider: typeof JetStreamPublisher | typeof JetStreamAdmin | typeof JetStreamHealthIndicator,
  connection: string,
): symbol {
  if (!PROVIDED.some(({ name }) => name === provider?.name)) {
    throw new JetStreamConfigurationError(
      `jetStreamToken takes one of ${PROVIDED.map(({ name }) => name).join(', ')}.`,
    );
  }
  return tokenOf(provider.name, connection);
}

/** @internal Returns the name of the connection whose options have that token, if it is such a token. */
export function connectionOfOptions(token: unknown): string | undefined {
  const prefix = tokenOf('options', '').description!;
  return typeof token === 'symbol' && token.description?.startsWith(prefix)
    ? token.description.slice(prefix.length)
    : undefined;
}

function tokenOf(what: string, connection: string): symbol {
  return Symbol.for(`nest-jetstream.${what} of the connection ${connection}`);
}

@Module({})
class JetStreamConnectionModule {}

/**
 * @internal Returns the module of a named connection. It has no hooks: the default connection's transport starts and
 * stops it.
 */
export function namedConnection(name: string, options: JetStreamModuleAsyncOptions): DynamicModule {
  refuseIfAny(check.natsName(name, 'name').map((problem) => `JetStreamModule: ${problem}`));
  const optionsToken = tokenOf('options', name);
  const assemblyToken = tokenOf('assembly', name);
  const ofDefault = [SERVER, NEW_BROKER, CLOCK, TIMINGS].map((token) => ({ token, optional: true }));
  const assembly: Provider = {
    provide: assemblyToken,
    inject: [optionsToken, ...ofDefault],
    useFactory: (
      given: JetStreamModuleOptions,
      server?: JetStreamServer,
      newBroker?: NewBroker,
      clock?: Clock,
      timings?: Timings,
    ) => {
      if (!server) {
        throw new JetStreamConfigurationError(
          `JetStreamModule: the connection ${name} needs a default one. Register one with no \`name\`.`,
        );
      }
      return open(name, given, server, newBroker!, { clock: clock!, timings: timings! });
    },
  };
  const provided = connectionProviders(assemblyToken, (type) => jetStreamToken(type, name));
  return {
    module: JetStreamConnectionModule,
    global: true,
    imports: options.imports ?? [],
    providers: [
      ...optionProviders('JetStreamModule', optionsToken, 'createJetStreamOptions', options),
      assembly,
      ...provided,
    ],
    exports: provided.map(({ provide }) => provide),
  };
}

async function open(
  name: string,
  options: JetStreamModuleOptions,
  server: JetStreamServer,
  newBroker: NewBroker,
  time: { clock: Clock; timings: Timings },
): Promise<Assembly> {
  const settings = toSettings(options);
  const misplaced = (['eventPatterns', 'requests'] as const).filter((option) => options[option]);
  refuseIfAny(
    misplaced.map((option) => `JetStreamModule: \`${option}\` is for the default connection. Remove it from ${name}.`),
  );
  const assembly = await createEngine(settings, {
    ...time,
    broker: newBroker(settings),
    log: nestLog(`JetStream:${name}`),
  });
  server.connections.add({ name, assembly });
  return assembly;
}
