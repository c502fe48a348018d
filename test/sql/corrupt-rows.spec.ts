import { publishAll } from '../support/app';
import { describeOnPostgres } from '../support/postgres';
import { sorted, until } from '../support/wait';
import { addEffect, payloads, startBoth, startSqlApp, txHandler } from './support';

async function withStagedRows(damage: string) {
  const { nats, db } = await startBoth();
  const options = { transactional: 'staged', durable: 'run', ackWait: '1s' } as const;
  const controllers = [txHandler('jobs.run', options, ({ tx, payload }) => addEffect(tx, payload))];
  const app = await startSqlApp(nats, db, { controllers, sql: { pollInterval: 20 } });
  await db.query(`insert into njs_staged select 'shop', 'run', 0, n, 'JOBS', n, 1, 'jobs.run', '[]', n::text::bytea, now(), now()
      from generate_series(101, 103) n;
    update njs_staged set ${damage} where sequence = 102`);
  const committed = async (count: number) => {
    await until(async () => (await db.count('effects')) >= count);
    return sorted(await db.effects());
  };
  return { nats, db, committed, ...app };
}

describeOnPostgres('a corrupt staged row', () => {
  it.each([
    ['headers', '{"a'],
    ['headers', '[["a",1]]'],
    ['subject', 'jobs."'],
  ])('is named and kept, blocks no other, and runs once it is fixed (%s: %s)', async (column, value) => {
    const { db, committed, errors } = await withStagedRows(`${column} = '${value}'`);

    expect(await committed(2)).toEqual([101, 103]);
    expect(errors[0]).toMatchObject({
      consumer: 'run',
      sequence: 102,
      message: expect.stringContaining(`\`${column}\``),
    });
    await db.query(`update njs_staged set headers = '[]', subject = 'jobs.run'`);
    expect(await committed(3)).toEqual([101, 102, 103]);
  });

  it.each(['{"a', '{"failures":"many"}'])(
    'is named and runs if only its attempt record is corrupt (%s)',
    async (value) => {
      const { committed, errors } = await withStagedRows(`deliveries = 1, attempts = '${value}'`);

      expect(await committed(3)).toEqual([101, 102, 103]);
      expect(errors).toMatchObject([
        { consumer: 'run', sequence: 102, message: expect.stringContaining('`attempts`') },
      ]);
    },
  );

  it('blocks no other if it is never due', async () => {
    const { nats, committed, errors } = await withStagedRows("due_at = 'infinity'");
    await committed(2);

    await publishAll(nats, 'jobs.run', [1]);

    expect([await committed(3), errors]).toEqual([[1, 101, 103], []]);
  });
});

describeOnPostgres('a corrupt outbox row', () => {
  async function withOutboxRows(damage: string) {
    const { nats, db } = await startBoth();
    const app = await startSqlApp(nats, db, { sql: { pollInterval: 20 } });
    const tx = await db.begin();
    for (const [n, key] of ['a', 'b', 'b', 'c'].entries()) await app.outbox.publish(tx, 'out.a', n + 1, { key });
    await tx.query(`update njs_outbox set ${damage} where id = 2; commit`);
    await until(async () => (await db.count('njs_outbox where sent_at is not null')) >= 2);
    return { sent: sorted(await payloads(nats)), ...app };
  }

  it.each([
    ['headers', '{"a'],
    ['headers', 'null'],
    ['subject', 'out."'],
    ['subject', `out.${'a'.repeat(5000)}`],
  ])('is named in the report and the status, and holds back only its key (%s, %#)', async (column, value) => {
    const { sent, errors, admin } = await withOutboxRows(`${column} = '${value}', message_id = '"'`);

    expect(sent).toEqual([1, 4]);
    expect(errors[0]!.message).toMatch(/^Outbox row 2 .* column is corrupt/);
    expect((await admin.status()).outbox!.failing).toMatchObject([
      { row: '2', error: expect.stringContaining(column) },
    ]);
  });

  it('holds back only its key if it is never due', async () => {
    expect(await withOutboxRows("retry_at = 'infinity'")).toMatchObject({ sent: [1, 4], errors: [] });
  });
});
