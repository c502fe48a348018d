import { blackhole, cut, delay } from './connections.mjs';
import { lockTable, makeReadOnly, restartDatabase } from './database.mjs';
import { stopProvider } from './provider.mjs';
import { cutRoutes, fillStore, freezeServer, restartCluster, restartServer, stepDown } from './servers.mjs';
import { freezeWorker, restartWorker } from './workers.mjs';

/**
 * The faults of one category run one after another, and the categories run in parallel. `duration` is a range of
 * milliseconds. `inject` resolves when the fault has ended, to the name of its target, or to undefined if it had none.
 */
export const FAULTS = {
  'worker-kill': { category: 'workers', duration: [100, 2000], inject: restartWorker('SIGKILL') },
  'worker-term': { category: 'workers', duration: [0, 500], inject: restartWorker('SIGTERM') },
  'worker-stop': { category: 'workers', duration: [500, 8000], inject: freezeWorker },
  'server-kill': { category: 'servers', duration: [200, 6000], inject: restartServer('SIGKILL') },
  'server-term': { category: 'servers', duration: [200, 6000], inject: restartServer('SIGTERM') },
  'server-stop': { category: 'servers', duration: [500, 12_000], inject: freezeServer },
  'cluster-kill': { category: 'servers', duration: [200, 1000], inject: restartCluster },
  'route-cut': { category: 'servers', duration: [500, 12_000], inject: cutRoutes({ isSilent: false }) },
  'route-blackhole': { category: 'servers', duration: [500, 12_000], inject: cutRoutes({ isSilent: true }) },
  'store-full': { category: 'storage', duration: [2000, 14_000], inject: fillStore },
  'stream-leader': { category: 'leaders', duration: [0, 0], inject: stepDown('STREAM') },
  'consumer-leader': { category: 'leaders', duration: [0, 0], inject: stepDown('CONSUMER') },
  cut: { category: 'network', duration: [0, 100], inject: cut('nats') },
  delay: { category: 'network', duration: [500, 3000], inject: delay('nats') },
  blackhole: { category: 'network', duration: [500, 8000], inject: blackhole('nats') },
  'database-restart': { category: 'database', duration: [200, 2000], inject: restartDatabase },
  'database-cut': { category: 'database', duration: [0, 100], inject: cut('database') },
  'database-blackhole': { category: 'database', duration: [500, 5000], inject: blackhole('database') },
  'database-lock': { category: 'database', duration: [1000, 5000], inject: lockTable },
  'database-read-only': { category: 'database', duration: [8000, 14_000], inject: makeReadOnly },
  'provider-outage': { category: 'provider', duration: [3000, 8000], inject: stopProvider },
};

export const FAULT_SETS = {
  all: Object.keys(FAULTS),
  graceful: ['worker-term'],
  // None of these faults is an accepted cause for running a job twice.
  mild: ['worker-term', 'stream-leader', 'consumer-leader', 'cut', 'delay'],
  // These faults stall handlers and lose no delivery, so the health check gets no extra time.
  stalls: ['database-read-only', 'database-lock', 'store-full', 'provider-outage'],
  soak: Object.keys(FAULTS).filter((name) => !name.startsWith('worker-') && name !== 'cluster-kill'),
};
