import { Logger } from '@nestjs/common';
import { deadLetters, startApp } from '../support/app';
import { onCleanup } from '../support/cleanup';
import { startNats } from '../support/nats-server';
import { until } from '../support/wait';
import { loadRecipe } from './load';

it('hands a handler five times max_payload, and dead-letters a reference to a file that is gone', async () => {
  const { Files, ScansController } = await loadRecipe('large-payloads');
  const log = jest.spyOn(Logger, 'log').mockImplementation(() => {});
  onCleanup(() => log.mockRestore());
  const app = await startApp(await startNats(), {
    streams: [{ name: 'SCANS', subjects: ['scans.>'] }],
    controllers: [ScansController],
    providers: [Files],
  });

  await app.app.get(ScansController).upload('a', Buffer.alloc(5 * 2 ** 20));
  await app.publisher.publish('scans.b.uploaded', { file: 'gone' });

  await until(() => log.mock.calls.some(([line]) => line === `Indexed ${5 * 2 ** 20} bytes`));
  expect(await deadLetters(app, 1)).toMatchObject([{ subject: 'scans.b.uploaded', reason: 'non-retryable' }]);
});
