import { handler, startApp } from '../support/app';
import { startNats } from '../support/nats-server';

it('a handler option takes a duration of several units, as the CLI does', async () => {
  const nats = await startNats();
  const controllers = [
    handler('jobs.run', { ackWait: '1m30s' }, () => {}),
    handler('jobs.stop', { ackWait: '1h 30m' }, () => {}),
  ];

  await startApp(nats, { controllers });

  const consumers = await nats.jsm.consumers.list('JOBS').next();
  const seconds = consumers.map(({ config }) => config.ack_wait! / 1e9);
  expect(seconds.sort((a, b) => a - b)).toEqual([90, 5400]);
});
