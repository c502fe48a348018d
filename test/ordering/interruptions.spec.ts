import { startApp } from '../support/app';
import { startNats } from '../support/nats-server';
import { range, until } from '../support/wait';
import { ordered } from './support';

const PARTITIONS = 4;

it('each server restart is reported once for an ordered handler, and a different interruption too', async () => {
  const nats = await startNats('# A server of its own, as it is restarted');
  const controllers = [ordered({ ordered: { key: 'key', partitions: PARTITIONS } }, () => {})];
  const { errors, server } = await startApp(nats, { controllers });
  const resumed = new Set<string>();
  server.on('consumerResumed', ({ consumer }) => resumed.add(consumer));
  const copy = (await nats.jsm.streams.names('_NJS1.partitions.>').next())[0]!;
  const count = (reason: RegExp) => errors.filter(({ message }) => reason.test(message)).length;
  const allPull = async () => (await nats.jsm.consumers.list(copy).next()).every((each) => each.num_waiting > 0);

  for (const restarts of range(2)) {
    await until(() => allPull().catch(() => false));
    resumed.clear();
    await nats.server.stop();
    await nats.server.start();
    await until(() => resumed.size === PARTITIONS);

    expect(count(/interrupted: 409 Server Shutdown/)).toBe(restarts + 1);
  }

  await until(() => allPull().catch(() => false));
  await nats.jsm.consumers.delete(copy, 'run-p1');
  await until(() => count(/run-p1 was interrupted: 409 Consumer Deleted/) === 1);
});
