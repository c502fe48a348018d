import { JetStreamSqlModule } from 'nest-jetstream/sql';
import { startHarness } from '../harness/start';
import { describeOnPostgres } from '../support/postgres';
import { onPostgres } from './libraries';
import { txHandler } from './support';

describeOnPostgres.each(['Prisma', 'Kysely', 'MikroORM'])('%s in the harness', (name) => {
  it.each([
    ['plain', {}],
    ['staged', { transactional: 'staged' as const }],
    ['ordered', { ordered: { key: () => 'one' } }],
  ])('retries by the clock of the test, and relays the outbox of a %s handler', async (_, options) => {
    const { database, schema, add, effects } = await onPostgres[name]!();
    const controller = txHandler(
      'jobs.run',
      { ...options, retry: { backoff: ['1h'] } },
      async ({ tx, ctx, outbox }) => {
        await add(tx, ctx.attempt);
        await outbox.publish(tx, 'out.done', ctx.attempt);
        if (ctx.attempt === 1) throw new Error('once');
      },
    );
    const imports = [JetStreamSqlModule.forRoot({ database, schema })];
    const harness = await startHarness({ imports, controllers: [controller] }, { stallTimeout: '10s' });

    expect(await harness.publish('jobs.run')).toMatchObject([{ status: 'retrying' }]);
    expect(await harness.advance('1h')).toMatchObject([{ status: 'acked' }]);

    expect([await effects(), harness.published('out.done')]).toMatchObject([[2], [{ data: 2 }]]);
  });
});
