import { type DynamicModule, Module, type Provider } from '@nestjs/common';
import { JetStreamAdmin } from '../admin/admin.js';
import { JetStreamHealthIndicator } from '../admin/health.js';
import { toSettings } from '../options/module-options.js';
import { JetStreamConfigurationError, refuseIfAny } from '../core/errors.js';
import type { JetStreamModuleOptions } from '../options/types.js';
import { JetStreamPublisher } from '../features/publishing/publisher.js';
import { Engine } from '../core/runtime/engine.js';
import { Services } from '../core/runtime/services.js';
import { TelemetrySetUp } from '../features/telemetry/feature.js';
import * as check from '../util/check.js';
import type { Clock } from '../util/clock.js';
import { type JetStreamModuleAsyncOptions, optionProviders } from './async-options.js';
import { nestLog } from './logger.js';
import type { JetStreamServer } from './server.js';
import { CLOCK, NEW_BROKER, type NewBroker, SERVER } from './tokens.js';

const PROVIDED = [JetStreamPublisher, JetStreamAdmin, JetStreamHealthIndicator];

/**
 * The token of a named connection's publisher, admin or health indicator.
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

function tokenOf(what: string, connection: string): symbol {
  return Symbol.for(`nest-jetstream.${what} of the connection ${connection}`);
}

@Module({})
class JetStreamConnectionModule {}

/** @internal It has no hooks of its own: the default connection's transport starts and stops it. */
export function namedConnection(name: string, options: JetStreamModuleAsyncOptions): DynamicModule {
  refuseIfAny(check.natsName(name, 'name').map((problem) => `JetStreamModule: ${problem}`));
  const [optionsToken, engineToken] = [tokenOf('options', name), tokenOf('engine', name)];
  const ofDefault = [SERVER, NEW_BROKER, CLOCK].map((token) => ({ token, optional: true }));
  const engine: Provider = {
    provide: engineToken,
    inject: [optionsToken, ...ofDefault],
    useFactory: (given: JetStreamModuleOptions, server?: JetStreamServer, newBroker?: NewBroker, clock?: Clock) => {
      if (!server) {
        throw new JetStreamConfigurationError(
          `JetStreamModule: the connection ${name} needs a default one. Register one with no \`name\`.`,
        );
      }
      return open(name, given, server, newBroker!, clock!);
    },
  };
  const provided = PROVIDED.map((type) => ({
    provide: jetStreamToken(type, name),
    inject: [engineToken],
    useFactory: (each: Engine) => new type(each),
  }));
  return {
    module: JetStreamConnectionModule,
    global: true,
    imports: options.imports ?? [],
    providers: [
      ...optionProviders('JetStreamModule', optionsToken, 'createJetStreamOptions', options),
      engine,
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
  clock: Clock,
): Promise<Engine> {
  const settings = toSettings(options);
  const misplaced = (['eventPatterns', 'requests'] as const).filter((option) => options[option]);
  refuseIfAny(
    misplaced.map((option) => `JetStreamModule: \`${option}\` is for the default connection. Remove it from ${name}.`),
  );
  const services = new Services(settings, newBroker(settings), clock, nestLog(`JetStream:${name}`));
  const telemetry = await TelemetrySetUp.load(settings);
  telemetry.attach(services);
  return server.connections.add({ name, telemetry, engine: new Engine(services) });
}
