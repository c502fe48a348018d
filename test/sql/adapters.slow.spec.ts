import { drizzle as drizzleOnPg } from 'drizzle-orm/node-postgres';
import { defineMessage } from 'nest-jetstream/contracts';
import { drizzleDatabase, pgDatabase, pgliteDatabase, type SqlDatabase, typeOrmDatabase } from 'nest-jetstream/sql';
import { Client, type Pool, type PoolConfig, types } from 'pg';
import { z } from 'zod';
import { allSettled, deadLetters, publishAll } from '../support/app';
import { describeOnPostgres } from '../support/postgres';
import { range, sorted, until } from '../support/wait';
import { throughCls } from './cls-support';
import { survivesConnectionFaults } from './connection-faults';
import { type Library, onPglite, onPostgres, startWith as start } from './libraries';
import { MODES, payloads, type Run, stored } from './support';

function behavesAsADatabase(_: string, open: () => Promise<Library>) {
  it.each(MODES)('commits, retries and gives up with transactional: %s', async (transactional) => {
    const library = await open();
    const app = await start(library, transactional, async ({ payload, tx, ctx, outbox }) => {
      await library.add(tx, payload);
      await outbox.publish(tx, 'out.done', payload, { key: 'one' });
      if (payload === 2 && ctx.attempt === 1) throw new Error('once');
      if (payload === 3) await library.raw(tx, 'select 1 / 0').catch(() => {});
    });

    await publishAll(app.nats, 'jobs.run', [1, 2, 3]);
    const [letter] = await deadLetters(app, 1);
    await until(async () => (await payloads(app.nats)).length === 2);
    await until(async () => {
      const { inbox, outbox } = await app.admin.status();
      return inbox!.backlog + outbox!.backlog === 0;
    });

    expect(letter).toMatchObject({ sequence: 3, error: { message: expect.stringContaining('A statement failed') } });
    expect([await app.committed(), await payloads(app.nats)]).toEqual([
      [1, 2],
      [1, 2],
    ]);
    expect(app.errors).toEqual([]);
  });

  it("publishes from a transaction of the user's, and refuses the client in its place", async () => {
    const library = await open();
    const { nats, outbox } = await start(library);

    await library.ownTransaction(async (tx) => {
      await expect(outbox.publish(library.client, 'out.a', 0)).rejects.toThrow('not an open transaction');
      await expect(outbox.publish({ id: 1 }, 'out.a', 0)).rejects.toThrow('not an open transaction');
      await outbox.publish(tx, 'out.a', 1);
    });

    expect(await until(async () => (await payloads(nats))[0])).toBe(1);
  });

  it.each([
    ['a handler', {}],
    ['a batch', { batch: { size: 2, wait: '1h' } }],
  ])("writes a contract's row in %s and in a transaction of the user's, and refuses it outside", async (_, options) => {
    const library = await open();
    const Done = defineMessage('out.done', { schema: z.number() });
    const publish = (tx: object, n: number) => app.outbox.publish(tx, Done.subject(), n, { key: n });
    const run = ({ payload, tx }: Run): unknown => Promise.all([payload].flat().map((n) => publish(tx, n)));
    const app = await start(library, true, run, options);

    await publishAll(app.nats, 'jobs.run', [1, 2]);
    await allSettled(app.nats);
    await expect(publish(library.client, 0)).rejects.toThrow('not an open transaction');
    await library.ownTransaction((tx) => publish(tx, 3));
    await until(async () => (await payloads(app.nats)).length >= 3);

    expect(sorted(await payloads(app.nats))).toEqual([1, 2, 3]);
  });

  it('keeps nothing of a branch that is still running when another fails', async () => {
    const library = await open();
    const branches: Promise<unknown>[] = [];
    const beside = (branch: Promise<unknown>) => {
      branches.push(branch.catch(() => {}));
      return Promise.all([branch, Promise.reject(new Error('the other branch'))]);
    };
    const app = await start(library, true, ({ tx }) => beside(library.add(tx, 1).then(() => library.add(tx, 2))));

    await publishAll(app.nats, 'jobs.run', [1]);
    await deadLetters(app, 1);
    await expect(library.ownTransaction((tx) => beside(app.outbox.publish(tx, 'out.a', 1)))).rejects.toThrow('other');
    await Promise.all(branches);

    expect([await app.committed(), await library.query(`select from ${library.schema}.njs_outbox`)]).toEqual([[], []]);
  });

  it.each([[['rollback']], [['rollback', 'begin']], [['rollback and chain']]])(
    'keeps and acks nothing when the handler runs %j',
    async (statements) => {
      const library = await open();
      const app = await start(library, true, async ({ tx }) => {
        await library.add(tx, 1);
        for (const statement of statements) await library.raw(tx, statement).catch(() => {});
      });

      await publishAll(app.nats, 'jobs.run', [1]);

      expect((await deadLetters(app, 1))[0]!.error.message).toContain('ended its transaction itself');
      expect(await app.committed()).toEqual([]);
    },
  );

  it('makes a dead letter, and no duplicate, of a handler that commits and then fails', async () => {
    const library = await open();
    const app = await start(library, true, async ({ tx }) => {
      await library.add(tx, 1);
      await library.raw(tx, 'commit');
      throw new Error('half done');
    });

    await publishAll(app.nats, 'jobs.run', [1]);

    expect((await deadLetters(app, 1))[0]!.error.message).toContain('committed its transaction itself');
    expect([await app.committed(), await library.query(`select from ${library.schema}.njs_inbox`)]).toEqual([[1], []]);
  });

  it.each([[['commit']], [['commit', 'begin']]])(
    'commits all work once when the handler runs %j',
    async (statements) => {
      const library = await open();
      const app = await start(library, true, async ({ tx }) => {
        await library.add(tx, 1);
        for (const statement of statements) await library.raw(tx, statement);
        await library.add(tx, 2);
      });

      await publishAll(app.nats, 'jobs.run', [1]);
      await allSettled(app.nats);

      expect([await app.committed(), await app.admin.listDeadLetters()]).toEqual([[1, 2], []]);
    },
  );

  it('commits the rest after a rollback to a savepoint', async () => {
    const library = await open();
    const app = await start(library, true, async ({ tx }) => {
      await library.add(tx, 1);
      await library.raw(tx, 'savepoint mine');
      await library.add(tx, 2);
      await library.raw(tx, 'select 1 / 0').catch(() => library.raw(tx, 'rollback to savepoint mine'));
      await library.add(tx, 3);
    });

    await publishAll(app.nats, 'jobs.run', [1]);
    await until(async () => (await app.committed()).length > 0);

    expect(await app.committed()).toEqual([1, 3]);
  });

  it.each(['40001', '40P01'])('runs the handler again after %s, with no attempt spent', async (state) => {
    const library = await open();
    const attempts: number[] = [];
    const app = await start(library, true, async ({ tx, ctx }) => {
      await library.add(tx, attempts.push(ctx.attempt));
      if (attempts.length < 4) await library.raw(tx, `do $$ begin raise sqlstate '${state}'; end $$`);
    });

    await publishAll(app.nats, 'jobs.run', [1]);
    await until(async () => (await app.committed()).length > 0);

    expect([attempts, await app.committed()]).toEqual([[1, 1, 1, 1], [4]]);
  });

  it("commits each key's messages in order, through a retry", async () => {
    const library = await open();
    const ordered = { key: (payload: number) => String(payload % 2) };
    const run = async ({ payload, tx, ctx }: Run) => {
      await library.add(tx, payload);
      if (payload === 1 && ctx.attempt === 1) throw new Error('once');
    };
    const app = await start(library, true, run, { ordered });

    for (const n of range(6)) await publishAll(app.nats, 'jobs.run', [n]);
    await until(async () => (await app.committed()).length === 6);

    const numbers = (await library.query('select n from effects order by id')).map(({ n }) => n);
    expect([0, 1].map((key) => numbers.filter((n) => n % 2 === key))).toEqual([
      [0, 2, 4],
      [1, 3, 5],
    ]);
  });

  it('runs an ordered handler again, with no attempt spent, after the fence has refused its commit', async () => {
    const library = await open();
    const ordered = { key: () => 'one' };
    const app = await start(library, true, ({ payload, tx, ctx }) => library.add(tx, payload + ctx.attempt), {
      ordered,
    });
    await publishAll(app.nats, 'jobs.run', [10]);
    await until(async () => (await app.committed()).length === 1);
    await library.query(`update ${library.schema}.njs_fences set token = token + 1000`);

    await publishAll(app.nats, 'jobs.run', [20]);
    await until(async () => (await app.committed()).length === 2);

    expect([await app.committed(), app.errors[0]?.message]).toEqual([[11, 21], expect.stringContaining('taken over')]);
  });

  it('commits the rest of a batch once, with its outbox rows, when one message fails', async () => {
    const library = await open();
    const run = async ({ payload, tx, outbox }: Run) => {
      for (const n of payload) await library.add(tx, n);
      await Promise.all(payload.map((n: number) => outbox.publish(tx, 'out.done', n, { key: n })));
      if (payload.includes(2)) throw new Error('two');
    };
    const app = await start(library, true, run, { batch: { size: 4, wait: '100ms' } });

    await publishAll(app.nats, 'jobs.run', range(4));
    await deadLetters(app, 1);
    await until(async () => (await payloads(app.nats)).length === 3);

    expect([await app.committed(), sorted(await payloads(app.nats))]).toEqual([
      [0, 1, 3],
      [0, 1, 3],
    ]);
  });

  it.each([
    ['40001', 'runs the handler again with no attempt spent', [1, 1]],
    ['23505', 'spends an attempt', [1, 2]],
  ])('after a commit that is refused with %s, %s', async (state, _, expected) => {
    const library = await open();
    await library.query(`create or replace function refuse() returns trigger language plpgsql as $$
      begin raise sqlstate '${state}'; end $$`);
    await library.query(`create constraint trigger refuse after insert on effects initially deferred
      for each row when (new.n = 1) execute function refuse()`);
    const attempts: number[] = [];
    const app = await start(library, true, ({ tx, ctx }) => library.add(tx, attempts.push(ctx.attempt)));

    await publishAll(app.nats, 'jobs.run', [1]);
    await allSettled(app.nats);

    expect([attempts, await app.committed()]).toEqual([expected, [2]]);
  });

  it('stores text that looks like SQL, a placeholder, a date or JSON unchanged', async () => {
    const library = await open();
    const texts = ["'); drop table effects; --", '? ?? \\? $1 :a', '2026-01-01T00:00:00.000Z', '{"a_b":1}'];
    const app = await start(library, 'staged', ({ payload, tx, outbox }) =>
      outbox.publish(tx, 'out.a', payload, { id: payload, key: payload }),
    );

    await publishAll(app.nats, 'jobs.run', texts);
    await until(async () => (await payloads(app.nats)).length === texts.length);

    const found = (await stored(app.nats)).map((message) => [message.header.get('Nats-Msg-Id'), message.json()]);
    expect(found.sort()).toEqual(texts.sort().map((text) => [text, text]));
  });

  it('lets nothing be done with `tx` after the handler has ended', async () => {
    const library = await open();
    let leaked: unknown;
    const { nats, outbox, committed } = await start(library, true, ({ tx, outbox }) =>
      outbox.publish((leaked = tx), 'out.a', 1),
    );
    await publishAll(nats, 'jobs.run', [1]);
    await until(async () => (await payloads(nats)).length === 1);
    // While the relay ends its transaction on the same connection, a late statement fails for that reason alone.
    await until(
      async () => (await library.query(`select from ${library.schema}.njs_outbox where sent_at is null`)).length === 0,
    );

    await expect(library.add(leaked, 1)).rejects.toThrow();
    await expect(outbox.publish(leaked as object, 'out.a', 2)).rejects.toThrow(/ended|closed|released|committed/);
    expect(await committed()).toEqual([]);
  });
}

describe.each(Object.entries(onPglite))('%s', behavesAsADatabase);

describeOnPostgres.each(Object.entries({ ...onPostgres, ...throughCls }))('%s', (name, open) => {
  behavesAsADatabase(name, open);
  survivesConnectionFaults(open);
});

describeOnPostgres.each(['TypeORM 0.3', 'TypeORM 1'])('with %s', (name) => {
  const open = onPostgres[name]!;

  it.each(['throws', 'returns'])(
    'a nested transaction left open is rolled back with all the rest when the handler %s',
    async (ending) => {
      const library = await open();
      const app = await start(library, true, async ({ tx }) => {
        await library.add(tx, 1);
        await new Promise((begun) => tx.transaction(() => new Promise(() => begun(0))));
        if (ending === 'throws') throw new Error('half done');
      });

      await publishAll(app.nats, 'jobs.run', [1]);
      await deadLetters(app, 1);

      expect(await app.committed()).toEqual([]);
      expect(await library.query("select from pg_locks where relation = 'effects'::regclass")).toEqual([]);
    },
  );

  it('nothing is committed after a nested transaction that could not start', async () => {
    const library = await open();
    const app = await start(library, true, async ({ tx }) => {
      await library.raw(tx, 'select 1 / 0').catch(() => {});
      for (const n of [1, 2]) await tx.transaction((inner: any) => library.add(inner, n)).catch(() => {});
    });

    await publishAll(app.nats, 'jobs.run', [1]);
    await deadLetters(app, 1);

    expect(await app.committed()).toEqual([]);
  });

  it("no statement commits alone after a rollback of the handler's own", async () => {
    const library = await open();
    const app = await start(library, true, ({ tx }) => library.raw(tx, 'rollback;').then(() => library.add(tx, 1)));

    await publishAll(app.nats, 'jobs.run', [1]);
    await deadLetters(app, 1);

    expect(await app.committed()).toEqual([]);
  });

  it('a message is not acked when a subscriber catches an SQL error just before the commit', async () => {
    const library = await open();
    const app = await start(library, true, ({ tx }) => library.add(Object.assign(tx, { isHandlers: true }), 1));
    (library.client as any).subscribers.push({
      beforeTransactionCommit: ({ manager }: any) =>
        manager.isHandlers && manager.query('select 1 / 0').catch(() => {}),
    });

    await publishAll(app.nats, 'jobs.run', [1]);

    expect((await deadLetters(app, 1))[0]!.error.message).toContain('A statement failed');
  });

  it('a replacement of `transaction` applies, and its connection is not reused after a timeout', async () => {
    const library = await open({ query_timeout: 700 });
    const source = library.client as any;
    const original = source.transaction.bind(source);
    source.transaction = (work: any) =>
      original(async (manager: any) => {
        await manager.query("set local my.tenant = '10'");
        return work(manager);
      });
    const app = await start(library, true, async ({ tx, ctx }) => {
      await library.raw(tx, `insert into effects (n) values (current_setting('my.tenant')::int + ${ctx.attempt})`);
      if (ctx.attempt === 1) await library.raw(tx, 'select pg_sleep(2)');
    });

    await publishAll(app.nats, 'jobs.run', [1]);
    await allSettled(app.nats);

    expect(await app.committed()).toEqual([12]);
  });

  it('a handler cannot return its connection to the pool', async () => {
    const library = await open();
    const app = await start(library, true, ({ tx }) => library.add(tx, 1).then(() => tx.queryRunner.release()));

    await publishAll(app.nats, 'jobs.run', [1]);

    expect((await deadLetters(app, 1))[0]!.error.message).toContain('Do not release');
    expect(await app.committed()).toEqual([]);
  });
});

describeOnPostgres.each(['pg', 'TypeORM 0.3', 'TypeORM 1'])(
  'with %s, a value that the client cannot convert',
  (name) => {
    it.each([
      ['a parameter', 'select $1::jsonb', [{ n: 1n }]],
      ['a column', 'select current_user::regrole', []],
    ])('leaves the rest to commit after a rollback to a savepoint, if it is %s', async (_, sql, params) => {
      const library = await onPostgres[name]!({
        types: {
          getTypeParser: (id: number) => (id === types.builtins.REGROLE ? JSON.parse : types.getTypeParser(id)),
        },
      } as PoolConfig);
      const app = await start(library, true, async ({ tx }) => {
        await library.raw(tx, 'savepoint mine');
        await library.add(tx, 1);
        await tx.query(sql, params).catch(() => library.raw(tx, 'rollback to savepoint mine'));
        await library.add(tx, 2);
      });

      await publishAll(app.nats, 'jobs.run', [1]);
      await allSettled(app.nats);

      expect(await app.committed()).toEqual([2]);
    });
  },
);

describeOnPostgres("TypeORM's `isolationLevel`", () => {
  it("is the level of handlers' transactions, while the relay reads what is committed", async () => {
    const library = await onPostgres['TypeORM 1']!({}, { isolationLevel: 'REPEATABLE READ' });
    const app = await start(library, true, ({ tx, outbox }) => outbox.publish(tx, 'out.a', 1));
    await library.query(`create table levels (id serial, level text);
      create function note() returns trigger language plpgsql as $$ begin
        insert into levels (level) values (current_setting('transaction_isolation')); return null; end $$;
      create trigger note after insert or update on njs_outbox for each row execute function note()`);

    await publishAll(app.nats, 'jobs.run', [1]);
    await until(async () => (await library.query('select from levels')).length === 2);

    expect(await library.query('select level from levels order by id')).toEqual([
      { level: 'repeatable read' },
      { level: 'read committed' },
    ]);
  });

  it('draws a warning, and still works, if a subscriber keeps the relay from changing it', async () => {
    const library = await onPostgres['TypeORM 1']!({}, { isolationLevel: 'SERIALIZABLE' });
    (library.client as any).subscribers.push({
      afterTransactionStart: ({ manager }: any) => manager.query('select 1'),
    });
    const app = await start(library, true, ({ tx, outbox }) => outbox.publish(tx, 'out.a', 1));

    await publishAll(app.nats, 'jobs.run', [1]);

    expect(await until(async () => (await payloads(app.nats))[0])).toBe(1);
    expect(app.logs).toContainEqual(expect.stringContaining('cannot switch to READ COMMITTED'));
  });
});

describeOnPostgres("pg's query with a callback", () => {
  it('is answered, commits nothing after a timeout, and is refused after the end', async () => {
    const library = await onPostgres.pg!({ query_timeout: 700 });
    const send = (tx: any, sql: string) => new Promise<Error | null>((resolve) => tx.query(sql, resolve));
    let leaked: unknown;
    const app = await start(library, true, async ({ tx, ctx }) => {
      await send((leaked = tx), `insert into effects (n) values (${ctx.attempt})`);
      if (ctx.attempt === 1) await send(tx, 'select pg_sleep(1)');
    });

    await publishAll(app.nats, 'jobs.run', [1]);
    await allSettled(app.nats);

    expect((await send(leaked, 'insert into effects (n) values (9)'))?.message).toContain('has ended');
    expect(await app.committed()).toEqual([2]);
  });
});

describe('a mock of a pool, with only what PgPoolLike names', () => {
  function mockDatabase(answer: () => Promise<unknown>) {
    const query = jest.fn((sql: string): Promise<any> => (sql === 'mine' ? answer() : Promise.resolve({ rows: [] })));
    const client = { query, release: jest.fn(), on() {}, off() {} };
    const pool = { query, connect: async () => client, on() {}, options: {}, totalCount: 0 };
    return { client, run: () => pgDatabase(pool).transaction((tx: any) => tx.query('mine')) };
  }

  it("rejects with the statement's own error, and has its client destroyed", async () => {
    const { client, run } = mockDatabase(() => Promise.reject(new Error('mocked failure')));

    await expect(run()).rejects.toThrow('mocked failure');
    expect(client.release.mock.calls).toEqual([[true]]);
  });

  it('commits after a statement that resolves to nothing', async () => {
    const { client, run } = mockDatabase(() => Promise.resolve());

    await run();

    expect(client.query).toHaveBeenLastCalledWith(expect.stringContaining('commit'));
  });
});

describeOnPostgres('a custom adapter', () => {
  it('gets no ack for a transaction whose failure it swallows', async () => {
    const library = await onPostgres.pg!();
    const { transaction, query } = library.database;
    const database: SqlDatabase = { query, transaction: (work) => transaction(work).catch(() => undefined as never) };
    const app = await start({ ...library, database }, true, ({ tx }) => library.add(tx, 1));
    await library.query('alter table njs_inbox add constraint refuse check (false)');

    await publishAll(app.nats, 'jobs.run', [1]);
    await until(() => app.errors.some(({ message }) => message.includes('could not start')));
    await library.query('alter table njs_inbox drop constraint refuse');

    expect(await until(async () => (await app.committed())[0])).toBe(1);
  });

  it("gets no ack for an aborted transaction when it replaces only `transaction` of pgDatabase's", async () => {
    const library = await onPostgres.pg!();
    const transaction: SqlDatabase['transaction'] = async (work) => {
      const client = await (library.client as Pool).connect();
      try {
        await client.query('begin isolation level repeatable read');
        const result = await work(client);
        await client.query('commit');
        return result;
      } catch (error) {
        await client.query('rollback');
        throw error;
      } finally {
        client.release();
      }
    };
    const app = await start(
      { ...library, database: { ...library.database, transaction } },
      true,
      async ({ tx, ctx }) => {
        await library.add(tx, ctx.attempt);
        if (ctx.attempt === 1) await library.raw(tx, 'select 1 / 0').catch(() => {});
      },
    );

    await publishAll(app.nats, 'jobs.run', [1]);
    await allSettled(app.nats);

    expect(await app.committed()).toEqual([2]);
  });

  it('starts, with a warning, if the check of its transactions fails with an error that has no SQLSTATE', async () => {
    const library = await onPostgres.pg!();
    const { transaction, query } = library.database;
    const database: SqlDatabase = {
      query: (...args) => query(...args).catch(({ message }: Error) => Promise.reject(new Error(message))),
      transaction: (work) =>
        transaction(async (tx) => {
          await library.raw(
            tx,
            "set transaction isolation level serializable; select set_config('my.role', 'a', true)",
          );
          return work(tx);
        }),
    };
    const app = await start({ ...library, database }, true, ({ tx, outbox }) => outbox.publish(tx, 'out.a', 1));

    await publishAll(app.nats, 'jobs.run', [1]);

    expect(await until(async () => (await payloads(app.nats))[0])).toBe(1);
    expect(app.logs).toContainEqual(expect.stringContaining('must be called before any query'));
  });

  it('draws a warning if it runs statements outside `tx`', async () => {
    const library = await onPostgres.pg!();
    const { transaction, query } = library.database;

    const app = await start({ ...library, database: { transaction, query: (sql, params) => query(sql, params) } });

    expect(app.logs).toContainEqual(expect.stringContaining('does not run in the `tx`'));
  });
});

describe('an adapter', () => {
  it.each([
    [() => pgDatabase(new Client() as any), 'takes a Pool'],
    [() => drizzleDatabase(drizzleOnPg(new Client())), 'for a node-postgres Pool or for PGlite'],
    [() => typeOrmDatabase({ options: { type: 'mysql' } } as any), "with `type: 'postgres'`"],
    [() => pgliteDatabase(undefined as any), 'takes a PGlite'],
  ])('refuses a client that it cannot use safely (%#)', (make, message) => expect(make).toThrow(message));
});
