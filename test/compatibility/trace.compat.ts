import { current, releases } from './support/builds';
import { jobs, Service } from './support/service';

describe.each(releases)('a trace of the work of release $name', (release) => {
  it('shows a retry, and that the messages around it are settled', async () => {
    const handlers = { 'jobs.run': { retry: { attempts: 5, backoff: ['1h'] } } };
    const service = await Service.create({ handlers, failing: [2] });
    const old = await service.start(release);
    await old.publishAll(jobs('jobs.run', [1, 2, 3]));
    await old.until(() => old.starts.length === 3 && old.failures.length === 1);
    await old.stop();

    const { messages } = await service.cli(current, 'trace jobs.run');
    expect(messages).toMatchObject([
      { handlers: [{ state: 'settled' }] },
      { handlers: [{ state: 'retrying', attempts: 1 }] },
      { handlers: [{ state: 'settled' }] },
    ]);
  });
});
