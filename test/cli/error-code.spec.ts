import { deadLetters, handler, publishAll, startApp } from '../support/app';
import { cliFor } from '../support/cli';
import { startNats } from '../support/nats-server';

it("dlq show prints the error's code", async () => {
  const nats = await startNats();
  const controller = handler('jobs.>', { retry: { attempts: 1 } }, () => {
    throw Object.assign(new Error('broken'), { code: 'OUT_OF_STOCK' });
  });
  const app = await startApp(nats, { controllers: [controller] });
  await publishAll(nats, 'jobs.a', [1]);
  const [letter] = await deadLetters(app, 1);

  expect((await cliFor(nats).run(`dlq show ${letter!.id}`)).stdout).toMatch(/^Code: +OUT_OF_STOCK$/m);
});
