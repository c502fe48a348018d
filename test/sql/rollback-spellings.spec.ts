import { describeOnPostgres } from '../support/postgres';
import { onPostgres } from './libraries';

describeOnPostgres.each(['pg', 'TypeORM 1', 'Prisma', 'Kysely', 'MikroORM'])('a transaction of %s', (name) => {
  it('commits nothing after a rollback, however that is spelled', async () => {
    const { database, raw, add, effects } = await onPostgres[name]!();
    const spellings = [
      'rollback transaction',
      'ROLLBACK WORK;',
      'abort',
      'rollback and no chain',
      "/* it's over */ rollback -- to be safe",
      "select 'a'; rollback",
    ];

    for (const [index, sql] of spellings.entries()) {
      await expect(database.transaction((tx) => raw(tx, sql).then(() => add(tx, index)))).rejects.toThrow();
    }

    expect(await effects()).toEqual([]);
  });

  it('commits after a rollback to a savepoint, and after text that only names a rollback', async () => {
    const { database, raw, add, effects } = await onPostgres[name]!();
    const statements = [
      'savepoint mine',
      'rollback transaction to mine',
      `select 'it''s; rollback', E'\\'; abort', $a$; rollback $a$ as "; abort" -- ; rollback`,
    ];

    await database.transaction(async (tx) => {
      for (const sql of statements) await raw(tx, sql);
      await add(tx, 1);
    });

    expect(await effects()).toEqual([1]);
  });
});
