// The workers and the publisher share this code: their settings, their history and their IPC channel to the driver.
import { getHeapCodeStatistics } from 'node:v8';
import { openHistory } from '../history.mjs';

export const config = JSON.parse(process.argv[2]);
export const record = openHistory(config.folder, config.name);

export const onError = ({ message }, { source, consumer }) => record('error', { source, consumer, message });

process.on('disconnect', () => process.exit(1));
process.on('message', (message) => {
  if (message !== 'sample') return;
  globalThis.gc();
  const timers = process.getActiveResourcesInfo().filter((resource) => resource === 'Timeout').length;
  const { heapUsed, arrayBuffers } = process.memoryUsage();
  const { code_and_metadata_size: code, bytecode_and_metadata_size: bytecode } = getHeapCodeStatistics();
  process.send({ sample: { total: heapUsed + arrayBuffers, code: code + bytecode, timers } });
});
