import { PGlite } from '@electric-sql/pglite';
import { JetStreamAdmin } from 'nest-jetstream';
import { JetStreamSqlModule, pgliteDatabase } from 'nest-jetstream/sql';
import { consumer, failing, KINDS } from '../operations/retries';
import { onCleanup } from '../support/cleanup';
import { startHarness } from './start';

function sqlModule() {
  const pglite = new PGlite();
  onCleanup(() => pglite.close());
  return JetStreamSqlModule.forRoot({ database: pgliteDatabase(pglite) });
}

it.each([...KINDS, ['a staged handler', { transactional: 'staged' }] as (typeof KINDS)[number]])(
  'runs a retry of %s with no move of the clock',
  async (_, options) => {
    const job = failing({ ...options, retry: { backoff: ['1s'] } });
    const imports = options.transactional ? [sqlModule()] : [];
    const harness = await startHarness({ imports, controllers: job.controllers() }, { stallTimeout: '10s' });
    const admin = harness.get(JetStreamAdmin);
    await harness.publish('jobs.a');

    for (const attempts of [1, 2]) {
      expect((await admin.listRetries()).retries).toMatchObject([{ sequence: 1, subject: 'jobs.a', attempts }]);
      job.isMended = attempts === 2;
      expect(await admin.retryNow(consumer, 1)).toBe(true);
      await harness.settle();
    }

    await harness.advance('1h');
    expect(job.runs).toEqual(['1/1', '1/2', '1/3']);
    expect(await admin.retryNow(consumer, 1)).toBe(false);
  },
);
