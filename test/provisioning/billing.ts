import { join } from 'node:path';
import { NestFactory } from '@nestjs/core';
import { JetStreamAdmin, JetStreamPublisher, JetStreamServer, jetStreamTransport } from 'nest-jetstream';
import type { App } from '../support/app';
import { onCleanup } from '../support/cleanup';
import { cliFor } from '../support/cli';
import { scratchFile } from '../support/credentials';
import { type BillingConfig, billingModule } from '../workers/billing-module';

export const MODULE = join(__dirname, '../../build/workers/billing-module.js');
/** Nothing listens here, so a command that connects fails. */
export const NO_SERVER = { url: 'nats://127.0.0.1:1' };

/** The commands that read the module of the service `billing` with that configuration. */
export function commandsFor(nats: { url: string }, config: BillingConfig = {}, env = {}) {
  const cli = cliFor(nats, { BILLING: JSON.stringify(config), NEST_JETSTREAM_SERVICE: undefined, ...env });
  const line = (text: string) => [...text.split(' '), '--module', MODULE];
  return { run: (text: string) => cli.run(line(text)), json: (text: string) => cli.json(line(text)) };
}

/** Writes a CommonJS file, whose code has the service's `AppModule`, `NestFactory` and `JetStreamModule` in scope. */
export const applicationFile = (code: string) =>
  scratchFile(`
    const load = require('node:module').createRequire(${JSON.stringify(MODULE)});
    const { AppModule } = load(${JSON.stringify(MODULE)});
    const { NestFactory } = load('@nestjs/core');
    const { JetStreamModule } = load('nest-jetstream');
    ${code}`);

/** Starts the same module in this process. */
export async function startBilling(nats: { url: string }, config: BillingConfig = {}) {
  const errors: App['errors'] = [];
  const logs: string[] = [];
  const { module, state } = billingModule(
    {
      ...config,
      options: {
        ...config.options,
        connection: { servers: nats.url, ...config.options?.connection },
        onError: (error, info) => errors.push({ error, message: error.message, ...info }),
      },
    },
    true,
  );
  const logger = { log() {}, warn: (line: string) => logs.push(line), error() {} };
  const app = await NestFactory.createMicroservice(module, { ...jetStreamTransport(), logger, abortOnError: false });
  onCleanup(() => app.close());
  await app.listen();
  const [publisher, admin, server] = [app.get(JetStreamPublisher), app.get(JetStreamAdmin), app.get(JetStreamServer)];
  return { app, errors, logs, publisher, admin, server, state };
}

export const billingRefusal = (...args: Parameters<typeof startBilling>) =>
  startBilling(...args).then(
    () => Promise.reject(new Error('The application started')),
    (error: Error) => error.message,
  );
