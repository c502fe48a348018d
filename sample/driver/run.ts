import { Shop } from './shop.js';

/** Starts the shop and calls `use`. A failure prints the services' logs, and ends the process with the code 1. */
export function runWithShop(use: (shop: Shop) => Promise<void>): void {
  // Dying of a signal would skip the exit hooks that end the other processes.
  for (const [signal, code] of Object.entries({ SIGHUP: 129, SIGINT: 130, SIGTERM: 143 })) {
    process.once(signal, () => process.exit(code));
  }

  let shop: Shop | undefined;
  const run = async () => {
    shop = await Shop.connect();
    console.log('Starting the services');
    await shop.start();
    await use(shop);
  };
  run().catch((error: Error) => {
    shop?.printLogs();
    console.error(`\n${error.message}`);
    process.exit(1);
  });
}
