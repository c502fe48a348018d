import { startApp } from '../support/app';
import { startNats } from '../support/nats-server';
import { sleep } from '../support/wait';
import { fill, isAccepted, LIMITS, publishJob, recorder } from './support';

it('a worker with idempotency continues while a faster publisher keeps the server full', async () => {
  const nats = await startNats(LIMITS.server(3));
  const streams = [{ name: 'JOBS', subjects: ['jobs.>'], retention: 'workqueue' as const }];
  const { controllers, done } = recorder({ idempotency: true, concurrency: 4 }, () => sleep(100));
  await startApp(nats, { streams, controllers });
  let published = await fill(nats, [10_000]);
  let refused = 0;

  for (const deadline = Date.now() + 40_000; done.length < 300 && Date.now() < deadline; await sleep(10)) {
    if (await isAccepted(publishJob(nats, published, 10_000))) published++;
    else refused++;
  }

  expect(done.length).toBeGreaterThanOrEqual(300);
  expect(refused).toBeGreaterThan(0);
}, 60_000);
