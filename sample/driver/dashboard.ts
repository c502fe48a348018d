import { spawn } from 'node:child_process';
import { dirname, join } from 'node:path';
import { jetstreamManager } from '@nats-io/jetstream';
import { connect } from '@nats-io/transport-node';
import { NestFactory } from '@nestjs/core';
import { JetStreamPublisher, jetStreamTransport } from 'nest-jetstream';
import { BillingModule } from './billing.js';
import { connection } from './driver.module.js';
import { Provider } from './provider.js';
import { placeOrders, scriptProviders } from './traffic.js';
import { Worker } from './worker.js';

const CLI = join(dirname(require.resolve('nest-jetstream')), 'cli', 'bin.js');

async function startWorkers(): Promise<void> {
  const [payments, mail] = [new Provider(), new Provider()];
  scriptProviders(payments, mail);
  await Promise.all([payments.listen(), mail.listen()]);
  const urlsFor = (name: string) => ({ PAYMENTS_URL: payments.urlFor(name), MAIL_URL: mail.urlFor(name) });
  const workers = ['worker-1', 'worker-2'].map((name) => new Worker(name, 'service', urlsFor(name)));
  for (const worker of [...workers, new Worker('the stock worker', 'stock')]) {
    await worker.ready().catch((cause: Error) => {
      throw new Error(`${cause.message}. Its log:\n${worker.log}`, { cause });
    });
  }
}

/** The server may remember the orders of an earlier run, which would make the same numbers duplicates. */
async function inspectServer(): Promise<{ firstOrder: number; hasTimers: boolean }> {
  const nats = await connect(connection);
  const { streams } = await jetstreamManager(nats);
  const last = await streams.getMessage('ORDERS', { last_by_subj: 'orders.*.placed' });
  const hasTimers = nats.info!.version.localeCompare('2.14', 'en', { numeric: true }) >= 0;
  await nats.close();
  return { firstOrder: (Number(last?.subject.split('.')[1]) || 0) + 1, hasTimers };
}

function startUi(args: string[]): void {
  const ui = spawn(process.execPath, [CLI, 'ui', '--allow-changes', ...args], { stdio: 'inherit' });
  ui.once('exit', (code) => process.exit(code ?? 1));
  process.once('exit', () => ui.kill('SIGKILL'));
}

/** Runs the services under live traffic until it is stopped. The arguments go to `nest-jetstream ui`. */
async function main(args: string[]): Promise<void> {
  console.log('Starting the services');
  await startWorkers();
  const { firstOrder, hasTimers } = await inspectServer();
  const billing = await NestFactory.createMicroservice(BillingModule.forRoot(hasTimers), {
    ...jetStreamTransport(),
    logger: ['error'],
  });
  await billing.listen();

  console.log(`Orders are coming in, from number ${firstOrder}. Try a trace of orders.42.> and press Ctrl-C to stop.`);
  if (!args.includes('--no-ui')) startUi(args);
  await placeOrders(billing.get(JetStreamPublisher), firstOrder, hasTimers);
  console.log('The last order was placed. The services keep running.');
}

// Dying of a signal would skip the exit hooks that end the other processes.
for (const [signal, code] of Object.entries({ SIGHUP: 129, SIGINT: 130, SIGTERM: 143 })) {
  process.once(signal, () => process.exit(code));
}

main(process.argv.slice(2)).catch((error: Error) => {
  console.error(`\n${error.message}`);
  process.exit(1);
});
