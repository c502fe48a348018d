import { failing, waiting } from '../operations/retries';
import { NO_SERVER } from '../provisioning/billing';
import { publishAll, startApp } from '../support/app';
import { cliFor } from '../support/cli';
import { startNats } from '../support/nats-server';
import { until } from '../support/wait';
import { failure } from './shop';

describe('retries', () => {
  it('lists the waiting retries, runs one, and exits with 4 if it is not waiting', async () => {
    const nats = await startNats();
    const job = failing({ concurrency: 1 });
    const app = await startApp(nats, { controllers: job.controllers() });
    await publishAll(nats, 'jobs.a', [1, 2]);
    await waiting(app, 2);
    job.isMended = true;
    const cli = cliFor(nats);

    const list = await cli.run('retries list --limit 1');
    expect(list.stdout).toMatch(/^CONSUMER.*\nrun +1 +jobs\.a +1 +\d{4}-\S+Z +Error: bank down\n$/);
    const [after] = /--after \S+/.exec(list.stderr)!;
    expect(await cli.json(`retries list --consumer run ${after}`)).toMatchObject({
      retries: [{ sequence: 2 }],
      next: null,
    });

    expect(await cli.run('retries run 2 --consumer run')).toMatchObject({
      code: 0,
      stdout: expect.stringMatching(/is due now/),
    });
    await until(() => job.runs.includes('2/2'));
    const again = await cli.run('retries run 2 --consumer run --json');
    expect(again).toMatchObject(failure(4, /not waiting/));
    expect(JSON.parse(again.stdout)).toEqual({ consumer: 'run', sequence: 2, retried: false });
  });

  it.each([
    ['retries run 1', /--consumer/],
    ['retries run 1.5 --consumer run', /whole number/],
    ['retries list --after x', /previous page/],
    ['retries list --limit 1001', /at most 1000/],
  ])('names the mistake in `%s`', async (line, message) => {
    expect(await cliFor(NO_SERVER).run(line)).toMatchObject(failure(2, message));
  });
});
