import { copying } from '../sourcing/support';
import { startApp } from '../support/app';
import { cliFor } from '../support/cli';
import { startNats } from '../support/nats-server';
import { itWith } from '../support/server-features';

itWith('durableSourcing')('pauses the copying into a stream, and shows it in the status', async () => {
  const nats = await startNats();
  const { admin } = await startApp(nats, copying('interest', { consumer: { name: 'copier' } }));
  const cli = cliFor(nats);

  expect(await cli.run('pause --stream COPY')).toMatchObject({ code: 0 });
  await nats.js.publish('jobs.a');

  expect((await admin.status()).sources).toMatchObject([{ stream: 'COPY', origin: 'JOBS', paused: true }]);
  expect((await cli.run('status')).stdout).toMatch(/COPY +JOBS .*copier.*paused/);

  await nats.jsm.streams.delete('COPY');
  expect(await cli.run('status')).toMatchObject({ code: 0, stdout: expect.not.stringContaining('COPY') });
});
