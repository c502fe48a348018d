import { publishAll, startApp } from '../support/app';
import { startCluster } from '../support/nats-server';
import { range, sorted, until } from '../support/wait';
import { consumer, failing, KINDS, noRecordLeft, waiting } from './retries';

it.each([KINDS[0]!, KINDS[2]!, KINDS[4]!])(
  'three operators on a cluster run each of 40 retries of %s once',
  async (_, options) => {
    const nats = await startCluster();
    const streams = [{ name: 'JOBS', subjects: ['jobs.>'], num_replicas: 3 }];
    const job = failing(options);
    const apps = [];
    for (const server of nats.servers) apps.push(await startApp(server, { streams, controllers: job.controllers() }));
    for (const key of range(40)) await publishAll(nats, `jobs.${key}`, [key]);
    await waiting(apps[0]!, 40);
    job.isMended = true;

    // The calls go in rounds, because a worker must take each request within five seconds, also on a busy machine.
    for (const round of range(8)) {
      const calls = apps.flatMap(({ admin }) => range(5).map((n) => admin.retryNow(consumer, round * 5 + n + 1)));
      expect((await Promise.all(calls)).filter(Boolean)).toHaveLength(5);
    }

    await until(() => job.runs.length >= 80);
    await noRecordLeft(nats);
    expect(sorted(job.runs.slice(40).map((run) => parseInt(run) - 1))).toEqual(range(40));
  },
);
