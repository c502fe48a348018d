import type { Command } from 'commander';
import { JetStreamAdmin } from '../admin/admin.js';
import { serviceNames } from '../admin/services.js';
import { failedWith } from '../broker/broker.js';
import { NatsBroker } from '../broker/nats/nats-broker.js';
import { type ModuleSettings, toSettings } from '../options/module-options.js';
import { realTimings } from '../core/config/timings.js';
import type { Context } from '../core/context.js';
import type { Engine } from '../core/runtime/engine.js';
import { type Assembly, createEngine } from '../create-engine.js';
import { isServiceName } from '../util/check.js';
import { systemClock } from '../util/clock.js';
import { messageOf } from '../util/error-text.js';
import { show } from '../util/text.js';
import { addressOf, connectionOf } from './connection.js';
import { CliError, Exit, type ExitCode, usage } from './exit.js';
import { note, print, printJson } from './output.js';

const NO_SERVICE = 'nest-jetstream-cli';

/** What a command uses after it has connected and found the service. */
export interface Session {
  readonly admin: JetStreamAdmin;
  readonly assembly: Assembly;
  readonly json: boolean;
  /** Prints a result: `value` with `--json`, and `lines` otherwise. */
  readonly answer: (value: object, lines: readonly string[]) => void;
}

export type Work = (session: Session) => Promise<ExitCode>;

/** Connects, runs a command's work, and closes the connection. */
export type Perform = (work: Work) => Promise<void>;

export async function withSession(program: Command, work: Work): Promise<ExitCode> {
  const { service: given = '', json = false } = program.opts<{ service?: string; json?: boolean }>();
  const service = toService(given);
  const connection = connectionOf(program);
  const jetstream = addressOf(program);
  return withConnection(toSettings({ service, connection, jetstream }), async (assembly) => {
    await requireService(assembly);
    const answer: Session['answer'] = (value, lines) => (json ? printJson(value) : print(lines));
    return work({ admin: new JetStreamAdmin(assembly), assembly, json, answer });
  });
}

/** Returns the value of `--service` as a name. */
export function toService(given: string): string {
  const service =
    given.trim() ||
    usage('Name the service with --service or NEST_JETSTREAM_SERVICE. `nest-jetstream services` lists them.');
  if (!isServiceName(service)) usage("A service's name has at most 64 letters, digits, '-' and '_'.");
  return service;
}

/** Like `withConnection`, for a command that is about all services. The assembly's own service does not exist. */
export function withAccount<T>(program: Command, work: (assembly: Assembly) => Promise<T>): Promise<T> {
  const options = { service: NO_SERVICE, connection: connectionOf(program), jetstream: addressOf(program) };
  return withConnection(toSettings(options), work);
}

/** Connects, runs the work, and closes the connection. It creates no declared stream. */
export async function withConnection<T>(
  settings: ModuleSettings,
  work: (assembly: Assembly) => Promise<T>,
): Promise<T> {
  let isConnected = false;
  // Failed attempts at the first connection are not logged. If the last attempt also fails, its error is thrown.
  const assembly = await assemble(settings, (message) => isConnected && note(message));
  const { engine } = assembly;
  try {
    await connect(engine);
    isConnected = true;
    return await work(assembly);
  } finally {
    await engine.close();
  }
}

/** Builds an engine that is not connected. It calls none of the application's hooks. */
export function assemble(settings: ModuleSettings, log: (message: string) => unknown): Promise<Assembly> {
  return createEngine(
    { ...settings, connect: 'wait', telemetry: false, onError: undefined, logging: undefined },
    {
      broker: new NatsBroker(settings.connectionOptions(), settings),
      clock: systemClock,
      timings: realTimings(systemClock),
      log: { log, warn: log, error: log },
    },
  );
}

async function connect(engine: Engine): Promise<void> {
  try {
    await engine.open();
  } catch (error) {
    const message = messageOf(error)
      .replace('the `connection` option and its credentials', 'the credentials and the other connection flags')
      .replace(' and that `connection.servers` names it', ', that --server or NATS_URL names it, and the TLS flags');
    throw new CliError(Exit.cannotConnect, message);
  }
}

/** Fails if the service does not exist, because `JetStreamAdmin` would report a mistyped service as healthy. */
async function requireService({ context, control, settings }: Assembly): Promise<void> {
  if (await context.broker.stream(control.stream.name)) return;
  const missing = `No service ${show(settings.service)} has started with a handler in this NATS account.`;
  throw new CliError(Exit.notFound, `${missing} ${await otherServices(context)}`);
}

async function otherServices({ broker }: Context): Promise<string> {
  try {
    const names = await serviceNames(broker);
    return names.length > 0 ? `The known services are: ${names.join(', ')}.` : 'No other service is known.';
  } catch (error) {
    if (failedWith(error, 'denied')) return `The others cannot be listed, as ${error.message}.`;
    throw error;
  }
}
