import { spawn } from 'node:child_process';
import { dirname, join } from 'node:path';
import { runWithShop } from './run.js';
import type { Shop } from './shop.js';
import { placeOrders } from './traffic.js';

const CLI = join(dirname(require.resolve('nest-jetstream')), 'cli', 'bin.js');

/** The server may remember the orders of an earlier run, whose numbers must not be used again. */
async function firstOrderOf({ server }: Shop): Promise<number> {
  const { state } = await server.streams.info('ORDERS', { subjects_filter: 'orders.*.placed' });
  const numbers = Object.keys(state.subjects ?? {}).map((subject) => Number(subject.split('.')[1]) || 0);
  return numbers.reduce((highest, number) => Math.max(highest, number), 0) + 1;
}

function startUi(args: string[]): void {
  const ui = spawn(process.execPath, [CLI, 'ui', '--allow-changes', ...args], { stdio: 'inherit' });
  ui.once('exit', (code) => process.exit(code ?? 1));
  process.once('exit', () => ui.kill('SIGKILL'));
}

// Runs the shop under live traffic until it is stopped. The arguments go to `nest-jetstream ui`.
runWithShop(async (shop) => {
  const args = process.argv.slice(2);
  const first = await firstOrderOf(shop);
  console.log(`Orders are coming in, from number ${first}. Try a trace of *.42.> and press Ctrl-C to stop.`);
  if (!args.includes('--no-ui')) startUi(args);
  await placeOrders(shop, first);
  console.log('The last order was placed. The services keep running.');
});
