import { consumer, failJobs } from '../operations/many-letters';
import { startCluster } from '../support/nats-server';
import { range, sorted, until } from '../support/wait';

describe('on three replicas, operators on different servers', () => {
  it.each([
    ['ordinary dead letters', undefined],
    ['parked keys', 250],
  ])('discard and redrive %s at once, and each is counted and run once', async (_, keys) => {
    const nats = await startCluster();
    const { startOperator, startMended, runs, left } = await failJobs(nats, { count: 1000, keys }, 3);
    const admins = (await Promise.all(nats.servers.map((server) => startOperator(server)))).map(({ admin }) => admin);
    const unwanted = (await admins[0]!.listDeadLetters()).filter(({ sequence }) => sequence > 500);
    const sum = (counts: number[]) => counts.reduce((a, b) => a + b);

    const discards = await Promise.all(admins.map((admin) => admin.discard({ ids: unwanted.map(({ id }) => id) })));
    const redrives = await Promise.all(admins.map((admin) => admin.redrive({ consumer })));
    await startMended();
    await until(async () => runs.length >= 500 && (await left()) === 0);

    expect(sum(discards.map(({ discarded }) => discarded))).toBe(500);
    expect(sum(redrives.map(({ redriven }) => redriven))).toBe(500);
    expect(sorted(runs)).toEqual(range(500));
  });
});
